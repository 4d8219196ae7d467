"""Success rates count each episode once, alike in `list` and in the page."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest

from torchrec_video import Event, Recorder, Replay

FRAME = np.full((8, 8, 3), 9, np.uint8)
RATES = {
    "cameras": "50% (1 of 2 episodes)",
    "checkpoint": "33.3% (1 of 3 episodes)",
    "closed": "100% (3 of 3 episodes, and 1 undecided)",
    "events": "50% (1 of 2 episodes)",
    "killed": "100% (1 of 1 episode, and 1 undecided)",
    "pieces": "50% (1 of 2 episodes)",
    "ranks": "50% (1 of 2 episodes)",
    "request": "100% (5 of 5 episodes)",
    "restarts": "66.7% (2 of 3 episodes, and 1 undecided)",
    "tags [a]": "100% (1 of 1 episode)",
    "tags [b]": "0% (0 of 1 episode)",
    "too early": "unknown (1 episode undecided)",
    "undrawn": "50% (1 of 2 episodes)",
}
# Only the ids can tell these.
RATES_BY_ID = {
    "at once": "50% (1 of 2 episodes)",
    "grid": "100% (1 of 1 episode)",
    "retried": "0% (0 of 1 episode, and 1 undecided)",
}


def steps(recorder, times, succeeds=True, frames=FRAME):
    """Of an episode of four steps. Time 0 is its reset, and it may succeed at time 3."""
    for time in times:
        if time == 0:
            recorder.add(frames)
        else:
            values = {"ok": succeeds and time == 3, "odd": time % 2 == 1}
            recorder.add(frames, reward=1, terminated=time == 4, values=values)
        recorder.flush()


def play(recorder, results, frames=FRAME):
    for succeeds in results:
        steps(recorder, range(5), succeeds, frames)


def record_runs(root):
    def recorder(run, **options):
        return Recorder(root / run, format="gif", success="ok", **{"per_episode": True} | options)

    with recorder("cameras", per_camera=True) as job:
        play(job, [True, False], {"front": FRAME, "side": FRAME})
    with recorder("checkpoint") as job:
        checkpoint = job.state_dict()
        play(job, [True])
        job.load_state_dict(checkpoint)
        play(job, [False, False])
    with recorder("closed") as job:
        play(job, [True] * 3), steps(job, range(2))
    with recorder("events", episode_trigger=1, event_trigger=Event("odd", after=0)) as job:
        steps(job, range(2)), job.start(), steps(job, range(2, 5)), play(job, [False])
    with recorder("running", video_length=2) as job:
        play(job, [True]), steps(job, range(3))
        shutil.copytree(root / "running", root / "killed")
    shutil.rmtree(root / "running")
    with recorder("pieces", video_length=2) as job:
        play(job, [True]), steps(job, range(2)), job.dump("cut"), steps(job, range(2, 5), False)
    for rank in range(2):
        with mock.patch.dict("os.environ", RANK=str(rank)), recorder("ranks") as job:
            play(job, [rank == 0])
    with recorder("request") as job:
        play(job, [True] * 4), steps(job, range(2)), job.start("now"), steps(job, range(2, 5))
    with recorder("restarts") as job:
        play(job, [True]), steps(job, range(2))
    for succeeds in (True, False):
        with recorder("restarts") as job:
            play(job, [succeeds])
    for tag in "ab":
        with recorder("tags", tag=tag) as job:
            play(job, [tag == "a"])
    with recorder("too early") as job:
        steps(job, range(2))
    with recorder("undrawn", render=Replay(), video_length=3) as job:
        play(job, [True, False], np.ones(3))
    with Recorder(root / "no success=", format="gif", per_episode=True) as job:
        steps(job, range(2))


def record_runs_that_need_ids(root):
    options = {"format": "gif", "success": "ok", "per_episode": True}
    jobs = [Recorder(root / "at once", video_length=2, **options) for _ in range(2)]
    for time in range(5):  # as Ray's workers do, which have no rank
        for job in jobs:
            steps(job, [time], job is jobs[0])
    for job in jobs:
        job.close()
    with Recorder(root / "retried", **options) as job:
        steps(job, range(2))
    with Recorder(root / "retried", **options) as job:
        play(job, [False])
    options |= {"per_episode": False, "episode_trigger": 1, "event_trigger": Event("ok")}
    with Recorder(root / "grid", envs=[1], **options) as job:
        frames, both = np.stack([FRAME] * 2), np.ones(2, bool)
        job.add(frames), job.add(frames, terminated=both, values={"ok": both})


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Sidecars with `episode_id`, and without it as earlier releases wrote them."""
    root = tmp_path_factory.mktemp("rates")
    record_runs(root / "new")
    shutil.copytree(root / "new", root / "old")
    for file in (root / "old").glob("*/*.episodes"):
        file.unlink()
    for file in (root / "old").glob("*/*.json"):
        fields = json.loads(file.read_text())
        fields.pop("episode_id", None), fields.pop("counted", None)
        file.write_text(json.dumps(fields))
    record_runs_that_need_ids(root / "new")
    return {root / "old": RATES, root / "new": RATES | RATES_BY_ID}


def test_list_counts_each_episode_once(cli, folders):
    for folder, rates in folders.items():
        cli("list", folder, "--undrawn", "--json", "--sort", "length")
        lines = [line for line in cli.errors.splitlines() if ": success " in line]
        assert lines == [f"{folder.name}/{run}: success {rates[run]}" for run in sorted(rates)]


def test_the_page_gives_the_same_rates(cli, page, folders):
    for folder, rates in folders.items():
        page.goto(f"file://{cli('export', folder).strip()}")
        shown = page.locator(".rate").all_text_contents()
        assert sorted(shown) == [f"{folder.name}/{run} {rates[run]}" for run in sorted(rates)]
