"""The commands `list` and `record`."""

import json
import os
import subprocess
import sys
import time

import pytest

import torchrec_video
from tests.gallery.kit import COMMAND, copy, numbered, record
from torchrec_video import Recorder, read_clips


def names(output):
    return "".join(row["file"][0] for row in json.loads(output, parse_constant=pytest.fail))


def test_the_table_has_each_file_and_only_columns_with_values(cli, run_folder):
    head, *rows = cli("list", run_folder).splitlines()
    columns = "file step env episode return length frames outcome event lr level seed"
    assert head.split() == columns.split()
    assert " ".join(rows[1].split()) == "b.mp4 1000 0 0 -2 9 10 terminated fell - - -"
    assert "event" not in cli("list", run_folder, "--where", "step<100")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "abcd"),
        (["--reverse", "--limit", "3"], "dcb"),
        (["--sort", "step"], "dacb"),
        (["--sort", "return"], "badc"),
        (["--sort", "episode_return", "--reverse"], "dabc"),
        (["--sort", "lr", "--reverse"], "cabd"),
        (["--where", "return<0"], "b"),
        (["--where", " Step >= 2e2 ", "--where", "event != fell"], "c"),
        (["--where", "event=none"], "acd"),
        (["--where", "truncated=True"], "d"),
        (["--where", "outcome==terminated"], "abc"),
        (["--where", "info.lr=0.1"], "ac"),
        (["--where", "lr=1e-1"], "ac"),
        (["--where", "level='Ice rink'"], "a"),
        (["--where", "tag~va"], "d"),
        (["--where", "return=nan"], "c"),
        (["--where", f"seed={2**63 - 2}"], ""),
    ],
)
def test_sorting_and_filters(cli, run_folder, options, expected):
    assert names(cli("list", run_folder, "--json", *options)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sort", "retrun"], "Use one of: path, tag, step"),
        (["--where", "return"], "in quotes"),
        (["--where", "return>high"], "needs a number"),
        (["--where", "return=>1"], "second sign"),
        (["--where", "event=fell step < 5"], "repeat --where"),
        (["--limit", "-1"], "whole number"),
    ],
)
def test_a_bad_option_names_its_fix(cli, run_folder, options, message):
    assert message in cli("list", run_folder, *options, fails=True)


def test_an_empty_folder_and_a_missing_one_say_what_to_do(cli, tmp_path):
    assert (cli("list", tmp_path), "Recorder(to=)" in cli.errors) == ("", True)
    assert json.loads(cli("list", tmp_path, "--json", "--sort", "lr")) == []
    for command in ("list", "serve", "export", "record"):
        assert "is not a folder" in cli(command, tmp_path / "typo", fails=True)
    assert list(tmp_path.iterdir()) == []


def test_it_lists_what_read_clips_does_and_names_a_damaged_sidecar(cli, tmp_path):
    clips = [record(tmp_path, tag=f"a/{f}", format=f) for f in ("mp4", "webm", "gif", "png")]
    sidecar = clips[1].path.with_suffix(".json")
    sidecar.with_stem("a copy with a longer name").write_text(sidecar.read_text())
    (tmp_path / "config.json").write_text("{}")
    clips[0].path.with_suffix(".json").write_text("{")
    with pytest.warns(UserWarning, match="damaged"):
        expected = [str(clip.path) for clip in read_clips(tmp_path)]
    assert [row["path"] for row in json.loads(cli("list", tmp_path, "--json"))] == expected
    assert (len(expected), cli.errors.count("\n"), "mp4_000000" in cli.errors) == (3, 1, True)


def test_a_link_out_of_the_folder_is_named_and_a_copied_clip_is_listed(cli, tmp_path, sample):
    for name in ("video_000000_ep0", "video_000000_ep0_copy"):
        copy(sample, tmp_path / "run", name)
    (tmp_path / "latest").symlink_to(tmp_path / "run")
    (tmp_path / "elsewhere").symlink_to(sample.path.parent)
    assert len(json.loads(cli("list", tmp_path, "--json"))) == 2
    assert (cli.errors.count("\n"), "elsewhere. Name it" in cli.errors) == (1, True)


def test_users_text_cannot_steer_the_terminal(cli, tmp_path, sample):
    copy(sample, tmp_path, "a", event="x\x1b[2J\ny", info={"\x07": "видео", "step": "mine"})
    head, row = cli("list", tmp_path).splitlines()
    assert (head.split()[-2:], row.split()[-3:]) == (
        ["\\x07", "info.step"],
        ["x\\x1b[2J\\ny", "видео", "mine"],
    )


def test_an_open_clip_is_told_from_one_cut_short_and_from_one_whose_job_died(cli, tmp_path):
    def outcomes():
        return [row["outcome"] for row in json.loads(cli("list", tmp_path, "--json"))]

    with Recorder(tmp_path, format="gif", per_episode=True) as recorder:
        for index in range(5):
            recorder.add(numbered(index))
        recorder.flush()
        assert outcomes() == ["recording"]
        cli("export", tmp_path)
        assert '"outcome":"unfinished"' in (tmp_path / "index.html").read_text()
        os.utime(next(tmp_path.glob("*.gif")), (time.time() - 3600,) * 2)
        assert outcomes() == ["unfinished"]
    assert outcomes() == ["cut short"]
    assert "writing" not in next(tmp_path.glob("*.json")).read_text()


def test_list_export_and_read_clips_import_no_torch(run_folder):
    script = (
        "import sys, torchrec_video, torchrec_video.cli as cli\n"
        "for command in ('list', 'export', 'record'): cli.main([command, sys.argv[1]])\n"
        "heavy = {'torch', 'PIL', 'starlette'} & set(sys.modules)\n"
        "print(len(torchrec_video.read_clips(sys.argv[1])), heavy, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, run_folder], text=True)
    assert output.splitlines()[-1] == "4 set() False"


def test_every_public_name_can_be_imported_and_no_other():
    assert [getattr(torchrec_video, name).__name__ for name in torchrec_video.__all__] == (
        torchrec_video.__all__
    )
    assert set(torchrec_video.__all__) < set(dir(torchrec_video))
    assert not hasattr(torchrec_video, "Recoder")


def test_a_reader_that_stops_early_causes_no_traceback(run_folder):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "list", run_folder], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_record_reaches_a_job_in_the_folder_and_one_below_it(cli, tmp_path):
    record(tmp_path / "seed1", tag="eval/video")
    options = {"episode_trigger": False, "video_length": 3}
    jobs = [Recorder(tmp_path, **options), Recorder(tmp_path / "seed1", "eval/video", **options)]
    for job in jobs:
        job.add(numbered(0))
    assert cli("record", tmp_path).count("Asked") == 2
    assert sorted(tmp_path.rglob("RECORD")) == [tmp_path / "RECORD", tmp_path / "seed1" / "RECORD"]
    time.sleep(0.6)  # a job looks twice a second
    for job in jobs:
        for index in range(10):
            job.add(numbered(index))
        assert [clip.num_frames for clip in job.dump()] == [3]
        job.close()
