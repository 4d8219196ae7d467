"""What the page is given of undrawn clips and of the counts of events."""

import json

import numpy as np
import pytest

from tests.gallery.kit import fall, write_counts
from torchrec_video import Event, Recorder, Replay, redraw
from torchrec_video.gallery import changes, trend
from torchrec_video.gallery.catalog import Catalog
from torchrec_video.gallery.page_counts import PageCounts
from torchrec_video.stored.counts import CountsLine, Sums, counts_text
from torchrec_video.timeline.counts import stretch_at


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr(changes, "_MIN_REST_SECONDS", 0)
    monkeypatch.setattr(changes, "_REST_PER_SCAN", 0)


def counts_of(folder):
    catalog = Catalog([folder], has_undrawn=True)
    catalog.refresh()
    return PageCounts(catalog).read([]).counts


@pytest.mark.parametrize(
    "options", [{}, {"format": "png"}, {"format": "gif", "filename": "{step}", "per_camera": True}]
)
def test_an_undrawn_clip_says_how_to_draw_it_and_keeps_its_id(tmp_path, monkeypatch, options):
    with Recorder(tmp_path / "all/run", render=Replay(), per_episode=True, **options) as recorder:
        recorder.add(np.zeros(3))
        recorder.add(np.ones(3), reward=1.0, terminated=True)
    folders = changes.Changes(Catalog([tmp_path / "all"]))
    first = folders.since(None)
    (row,) = first["clips"]
    assert (row["undrawn"], row["size"], row["hasNumbers"]) == (True, 0, True)
    assert (row["kind"], first["problems"]) == (options.get("format", "mp4"), [])
    assert str(tmp_path) not in json.dumps(first)

    def draw(state):
        picture = np.zeros((16, 16, 3), np.uint8)
        return {"front": picture} if "per_camera" in options else picture

    folder, command = row["howToDraw"].split("`")[1:4:2]
    monkeypatch.chdir(tmp_path / folder)
    eval(command, {"redraw": redraw, "Replay": Replay, "draw": draw})
    later = folders.since(first["version"])
    (drawn,) = later["clips"]
    assert (drawn["id"], later["removed"], "undrawn" in drawn) == (row["id"], [], False)
    assert drawn["file"].replace("_front", "") == row["file"]


def test_a_clip_with_a_model_names_the_command(tmp_path):
    with Recorder(tmp_path, render=Replay()) as recorder:
        recorder.add(np.zeros(3))
    (file,) = tmp_path.glob("*.json")
    fields = json.loads(file.read_text())
    fields["replay"]["mujoco"] = {"model": "a.mjb"}
    file.write_text(json.dumps(fields))
    (row,) = changes.Changes(Catalog([tmp_path])).since(None)["clips"]
    assert row["howToDraw"].endswith("run `torchrec-video draw .` there.")


def test_ranks_add_up_a_restart_follows_and_only_changed_counts_are_sent(tmp_path):
    run = tmp_path / "all/run"
    write_counts(run, {"fell/trip": [5, 3]}, name="video.rank0")
    write_counts(run, {"fell/slip": [1, 0], "fell/trip": [2, 2]}, name="video.rank1")
    write_counts(run, {"fell/trip": [1, 0]}, name="video.restart", first=250, began=900)
    other = write_counts(tmp_path / "all/other", {"nan": [1]})
    folders = changes.Changes(Catalog([tmp_path / "all"]))
    first = folders.since(None)
    assert first["counts"] == counts_of(tmp_path / "all")
    assert first["counts"]["all/run/video"] == {
        "run": "all/run",
        "firstSteps": [0, 250, 500, 750],
        "lastSteps": [249, 499, 749, 999],
        "episodes": [400, 400, 200, 200],
        "exposure": [500, 500, 250, 250],
        "hasEnvSteps": False,
        "events": {"fell/slip": [1, 0, 0, 0], "fell/trip": [7, 5, 1, 0]},
        "offsets": {"rank0": 0, "rank1": 0, "restart": 250},
        "starts": [{"first": 0, "offset": 0}, {"first": 500, "offset": 250}],
        "clock": None,
        "meanReturns": [],
        "factors": None,
    }
    assert "counts" not in folders.since(first["version"])
    write_counts(other.parent, {"nan": [1, 2]})
    assert list(folders.since(first["version"])["counts"]) == ["all/other/video"]
    other.write_text("first_step,last_step,time,episodes,nan\n900,0,1,1,1")
    last = folders.since(first["version"])
    assert (last["counts"], len(last["problems"])) == ({"all/other/video": None}, 1)


@pytest.mark.parametrize(("tag", "step", "scale"), [("eval/a:b", None, 1), ("video", "frames", 4)])
def test_a_recorders_counts_find_its_clips_and_know_their_steps(tmp_path, tag, step, scale):
    event = Event("fell", before=1, after=0, name="fell")
    with Recorder(tmp_path / "run", tag, render=Replay(), event_trigger=event, step=step) as job:
        job.add(np.zeros((4, 3)))
        for index in range(300):
            has_fallen = np.arange(4) == index - 249
            job.add(np.zeros((4, 3)), reward=np.ones(4), values={"fell": has_fallen})
    catalog = Catalog([tmp_path / "run"], has_undrawn=True)
    catalog.refresh()
    ((name, counts),) = counts_of(tmp_path / "run").items()
    assert {entry.recorder for entry in catalog.entries.values()} == {name}
    assert (counts["run"], counts["events"]) == ("run", {"fell": [1, 3]})
    assert counts["clock"] is None
    places = [x.sidecar.counted for x in catalog.entries.values()]
    assert sorted(counts["offsets"][id] + own for id, own in places) == [249, 250, 251, 252]
    steps = sorted(entry.sidecar.clip.step for entry in catalog.entries.values())
    assert steps == [scale * own for own in range(249, 253)]


def test_steps_that_count_iterations_are_told_by_their_time(tmp_path, sample):
    for rank in "ab":
        write_counts(tmp_path, {"fell/trip": [1, 1, 1]}, name=f"video.{rank}")
    for iteration in range(3):
        fall(sample, tmp_path, f"c{iteration}", "trip", iteration, seconds=100 * iteration + 50)
    (counts,) = counts_of(tmp_path).values()
    assert counts["clock"] == [(100, 0, 249), (200, 250, 499), (300, 500, 749)]


def test_ten_million_steps_are_small_and_read_once(tmp_path, monkeypatch):
    stretches = {stretch_at(step) for step in range(0, 10**7, 250)}
    lines = [
        CountsLine(
            *(x[0], x[-1], x[-1], len(x), {"fell": len(x) // 2}),
            Sums(4096 * len(x), len(x), len(x) / 7, len(x)),
            (x[0], x[-1]),
        )
        for x in stretches
    ]
    for rank in range(4):
        (tmp_path / f"video.{rank}.counts.csv").write_text(counts_text(lines))
    folders = changes.Changes(Catalog([tmp_path]))
    first = folders.since(None)
    assert len(json.dumps(first)) < 50_000
    monkeypatch.setattr(trend, "read_counts", None)
    assert folders.since(first["version"])["version"] == first["version"]


def test_a_run_that_has_only_counts_is_asked_for_a_clip(tmp_path):
    write_counts(tmp_path / "run", {"fell": [1]})
    catalog = Catalog([tmp_path])
    catalog.refresh()
    assert catalog.request_clips(f"{tmp_path.name}/run") == [tmp_path / "run"]
