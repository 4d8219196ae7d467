"""Sidecars that were saved again, damaged, or never ours."""

import json
import os
import tracemalloc

import numpy as np
import pytest

from tests.kit import warnings_as
from torchrec_video import Recorder, Replay, read_clips, redraw
from torchrec_video.cli import main


@pytest.fixture
def sidecar(tmp_path):
    with Recorder(tmp_path, format="gif", video_length=1, info={"n": lambda: 3}) as recorder:
        for _ in range(2):
            recorder.add(np.full((8, 8, 3), 9, np.uint8))
    return min(tmp_path.glob("*.json"))


@pytest.mark.parametrize(
    "save",
    [
        lambda fields: json.dumps({k: v for k, v in fields.items() if v is not None}).encode(),
        lambda fields: json.dumps(json.loads(json.dumps(fields), parse_int=float)).encode(),
        lambda fields: json.dumps(fields, sort_keys=True).encode("utf-8-sig"),
        lambda fields: json.dumps(fields).encode("utf-16"),
        lambda fields: json.dumps(fields | {"notes": "x" * 10**6}).encode(),
    ],
)
def test_a_sidecar_that_was_saved_again_gives_the_same_clip(sidecar, save):
    clips = read_clips(sidecar.parent)
    sidecar.write_bytes(save(json.loads(sidecar.read_bytes())))
    assert read_clips(sidecar.parent) == clips


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("episode_return", "1" + "0" * 400),
        ("episode_return", '"high"'),
        ("info", '{"n": ' + "[" * 400 + "]" * 400 + "}"),
        ("info", "[" * 10**5),
        ("info", '{"n": {"a": 1}}'),
        ("fps", "0"),
        ("fps", "1" + "0" * 400),
        ("width", "0"),
        ("step", "1.5"),
        ("rank", "[]"),
    ],
    ids=lambda text: text[:16],
)
def test_a_damaged_sidecar_gives_one_warning_and_hides_no_other(sidecar, name, text, capsys):
    fields = json.loads(sidecar.read_bytes()) | {name: "?"}
    sidecar.write_text(json.dumps(fields).replace('"?"', text))
    with pytest.warns(UserWarning, match=sidecar.name) as caught:
        assert (len(read_clips(sidecar.parent)), len(caught)) == (1, 1)
    assert main(["list", str(sidecar.parent), "--sort", "step"]) == 0
    table, problems = capsys.readouterr()
    assert (table.count(".gif"), problems.count("Skipped")) == (1, 1)


@pytest.mark.parametrize("format", ["gif", "png"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace("\n}", ",\n}").encode(),
        lambda text: text.replace("\n}", ",\n}").encode("utf-16"),
        lambda text: text.replace('"format"', '"fromat"').encode(),
        lambda text: b"",
    ],
    ids=["comma", "utf-16", "no format", "empty"],
)
def test_a_damaged_sidecar_gives_a_warning_whatever_its_name(tmp_path, format, damage, capsys):
    with Recorder(tmp_path, format=format, filename="my clip") as recorder:
        recorder.add(np.full((8, 8, 3), 9, np.uint8))
    sidecar = tmp_path / "my clip.json"
    sidecar.write_bytes(damage(sidecar.read_text()))
    (tmp_path / "foreign.gif").touch()
    (tmp_path / "foreign.json").write_text('{"loss": 1,}')
    (tmp_path / "config").mkdir()
    (tmp_path / "config.json").touch()
    with pytest.warns(UserWarning, match="my clip.json") as caught:
        assert (read_clips(tmp_path), len(caught)) == ([], 1)
    assert main(["list", str(tmp_path)]) == 0
    assert capsys.readouterr().err.count("Skipped") == 1


def test_so_does_that_of_an_undrawn_clip(tmp_path):
    with Recorder(tmp_path, render=Replay()) as recorder:
        recorder.add(np.ones(3))
    (sidecar,) = tmp_path.glob("*.json")
    sidecar.write_text(sidecar.read_text().replace("\n}", ",\n}"))
    with pytest.warns(UserWarning, match=sidecar.name):
        assert read_clips(tmp_path, undrawn=True) == []
    with pytest.warns(UserWarning, match=f"Cannot draw .*{sidecar.name}"):
        assert redraw(tmp_path, Replay(np.zeros)) == []


def test_a_large_foreign_file_is_not_parsed_and_a_pipe_is_not_opened(sidecar):
    sidecar.with_name("metrics.json").write_text(json.dumps([{"loss": 1.5}] * 10**6))
    os.mkfifo(sidecar.with_name("pipe.json"))
    tracemalloc.start()
    with warnings_as("error"):
        clips, peak = read_clips(sidecar.parent), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(clips), peak < 10**6) == (2, True)


def test_a_link_out_of_the_folder_gives_a_warning(sidecar, tmp_path_factory):
    (runs := tmp_path_factory.mktemp("runs")).joinpath("latest").symlink_to(sidecar.parent)
    with pytest.warns(UserWarning, match="link .*latest"):
        assert read_clips(runs) == []
    assert len(read_clips(runs / "latest")) == 2
