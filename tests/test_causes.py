"""Causes and counts: against a plain model, in the folder, and in `list`."""

import csv
import json
import os
import random
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.kit import Tape, warnings_as
from tests.states.kit import flat
from tests.test_blocks import as_on_a_gpu
from torchrec_video import Event, Keep, Recorder, Replay, read_clips, redraw
from torchrec_video.cli import main
from torchrec_video.stored.counts import counts_text, read_counts
from torchrec_video.timeline.counts import Counts, Tally
from torchrec_video.timeline.events import Cause


def add(recorder, causes, ended=None):
    envs = len(next(iter(causes.values())))
    ended = np.zeros(envs, bool) if ended is None else ended
    states = np.zeros((envs, 3))
    recorder.add(states, terminated=ended, first=ended, values={"why": causes})


def watching(folder, envs, event=None, **options):
    event = event or Event("why", before=1, after=0, limit=1, per=1, name="fell")
    recorder = Recorder(folder, **{"render": Replay(), "event_trigger": event} | options)
    recorder.add(np.zeros((envs, 3)))
    return recorder


def lines_of(folder):
    return sorted(line for file in folder.rglob("*.csv") for line in read_counts(file))


def rising_edges(flags, ends):
    """For each step, the causes that turn true in each env."""
    was = set()
    for step, ended in zip(flags, ends, strict=True):
        now = [(env, name) for name, own in step.items() for env in np.flatnonzero(own).tolist()]
        yield [pair for pair in now if pair not in was]
        was = {(env, name) for env, name in now if not ended[env]}


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_causes_and_counts_match_a_plain_model(tmp_path, monkeypatch, seed, is_late):
    if is_late:
        as_on_a_gpu(monkeypatch, seed)
    draws, choose, envs, steps = np.random.default_rng(seed), random.Random(seed).choice, 9, 560
    rates = {"often": 0.1, "at times": 0.01, "rare": 0.002}
    flags = [{x: draws.random(envs) < rate for x, rate in rates.items()} for _ in range(steps)]
    ends = draws.random((steps, envs)) < 0.1
    event = Event("why", before=0, after=0, limit=choose([1, 3]), per=choose([90, 400]), name="e")
    with watching(tmp_path, envs, event) as recorder:
        for step, ended in zip(flags, ends, strict=True):
            add(recorder, step, ended)

    clips, saved_at, counts, missed = read_clips(tmp_path, undrawn=True), [], [], 0
    for step, edges in enumerate(rising_edges(flags, ends)):
        room = Counter(dict.fromkeys(rates, event.limit))
        room -= Counter(name for at, name in saved_at if at > step - event.per)
        served = [(clip.env, clip.cause) for clip in clips if clip.step == step]
        for env, cause in served:  # in the order of their opening
            assert cause == next(name for at, name in edges if at == env and room[name])
            room[cause] -= 1
        left = [(env, name) for env, name in edges if env not in dict(served)]
        assert len(dict(served)) == len(served)
        assert not any(room[name] for _, name in left)
        saved_at += [(step, cause) for _, cause in served]
        counts.append(Counter(f"e/{name}" for _, name in edges))
        missed += len(dict(left))
    assert {clip.cause for clip in clips} == set(rates)
    assert (recorder.stats.counts, recorder.stats.events_missed) == (sum(counts, Counter()), missed)
    stretches = slice(0, 250), slice(250, 500), slice(500, 560)
    assert [(*line[:2], line.episodes, +Counter(line.events)) for line in lines_of(tmp_path)] == [
        (x.start, x.stop - 1, ends[x].sum(), sum(counts[x], Counter())) for x in stretches
    ]


def test_only_causes_take_the_envs_in_an_order_that_depends_on_the_step(tmp_path):
    def envs_of(name, when):
        event, everyone = Event(when, before=0, after=0, limit=1, per=1), np.ones(64, bool)
        with watching(tmp_path / name, 64, event) as recorder:
            for _ in range(12):
                add(recorder, {"a": everyone}, everyone)
        return [clip.env for clip in read_clips(tmp_path / name, undrawn=True)]

    assert envs_of("first", "why") == (envs := envs_of("again", "why"))
    assert (len(set(envs)) > 8, set(envs_of("plain", "why/a"))) == (True, {0})


def test_an_event_during_its_envs_clip_is_counted_and_a_pause_counts_nothing(tmp_path):
    with watching(tmp_path, 1, Event("why/a", after=9, name="slip")) as recorder:
        for step in range(8):
            recorder.enabled = step < 6
            add(recorder, {"a": np.array([step % 2])}, np.array([step > 5]))
    stats, (line,) = recorder.stats, lines_of(tmp_path)
    assert (stats.counts, stats.events, line.episodes) == ({"slip": 3}, 1, 0)


def test_a_cause_may_come_and_go(tmp_path):
    yes = np.ones(1, bool)
    with watching(tmp_path, 1, Event(lambda step: step["why"], after=0, per=1, name="e")) as r:
        for step in range(120):
            add(r, {"b": {"c": yes}} if step % 40 == 39 else {"a": yes})
    assert r.stats.counts == {"e/a": 3, "e/b/c": 3}


def test_keep_holds_the_newest_of_each_cause_also_after_a_restart(tmp_path):
    for causes in "abaaa", "aaca":
        with watching(tmp_path, 1, keep=Keep(last=2, resume=True)) as recorder:
            for cause in causes:
                add(recorder, {cause: np.ones(1, bool)}, np.ones(1, bool))
    assert [clip.cause for clip in read_clips(tmp_path, undrawn=True)] == [*"baca"]
    assert sum(line.episodes for line in lines_of(tmp_path)) == 9


def test_an_envs_names_stay_text_in_paths_keys_and_the_csv(tmp_path):
    names, tape = ["../../up", "=SUM(A1)", 'a,"b"\nc', "é"], Tape()
    event = Event("why", before=1, after=0, name="-e")
    with watching([tmp_path / "a", tape], 4, event, render=Replay(flat())) as recorder:
        add(recorder, dict(zip(names, np.eye(4, dtype=bool), strict=True)))
    assert {file.parent for file in tmp_path.rglob("*.*")} == {tmp_path / "a"}
    assert {clip.cause for clip in read_clips(tmp_path)} == set(names)
    keys = {"video/-e/.._.._up", "video/-e/=SUM(A1)", "video/-e/a,_b__c", "video/-e/é"}
    assert {call[0] for call in tape.calls} == keys
    (file,) = tmp_path.rglob("*.csv")
    with file.open(newline="") as stream:
        assert next(csv.reader(stream))[10:] == [f"'-e/{name}" for name in names]
    assert read_counts(file)[0].events == {f"-e/{name}": 1 for name in names}


def test_ten_million_steps_of_thirty_causes_take_under_a_megabyte():
    saved = []
    counts = Counts(["fell"], saved.append)
    tally = Tally({Cause(0, f"cause {n}"): 123_456 for n in range(30)}, 0, 999_999)
    for step in range(0, 10**7, 250):
        counts.add((0, step), step, 250, tally)
    counts.save()
    assert sum(line.episodes for line in saved[-1]) == 40_000 * 999_999
    assert len(counts_text(saved[-1])) < 10**6


KILLED = """
import os, signal, sys, time, numpy as np
from torchrec_video import Event, Recorder, Replay
recorder = Recorder(sys.argv[1], render=Replay(), event_trigger=Event("terminated", per=10**6))
recorder.add(np.zeros((1, 3)))
for step in range(520):
    recorder.add(np.zeros((1, 3)), terminated=np.ones(1), first=np.ones(1))
recorder._recording._delivery.worker.mark(False)()
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_kill_loses_only_the_last_stretch_and_ranks_add_up(tmp_path, capsys):
    for rank in "01":
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "RANK": rank}
        killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], env=environment)
        assert killed.returncode == -signal.SIGKILL
    main(["list", str(tmp_path)])
    assert "video: 1,000 episodes ended" in capsys.readouterr().out


def test_counts_that_cannot_be_saved_cost_one_warning_and_are_saved_later(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    with watching(tmp_path, 1) as recorder:
        with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="counts"):  # noqa: PT031
            patch.setattr(Path, "write_bytes", full)
            add(recorder, {"a": np.zeros(1)}, np.ones(1)), recorder.flush()
        add(recorder, {"a": np.zeros(1)}, np.ones(1))
    assert [line.episodes for line in lines_of(tmp_path)] == [2]


@pytest.fixture
def learning(tmp_path):
    """Robots trip less and less."""
    event = Event("why", before=1, after=0, limit=1, per=10**6, name="fell")
    with watching(tmp_path / "run", 4, event, data="why") as recorder:
        for step in range(1250):
            causes = {"trip": np.arange(4) < 4 - step // 250, "slip": np.arange(4) == step - 999}
            add(recorder, causes, np.ones(4, bool))
    return tmp_path / "run"


def test_list_says_how_often_each_cause_happens_and_whether_it_gets_rarer(learning, capsys):
    (file,) = learning.glob("*.csv")  # as a spreadsheet saves it
    file.write_text(file.read_text() + ",,,,,\n", "utf-8-sig")
    (learning / "video.x.counts.csv").write_text("first_step;last_step")
    assert main(["list", str(learning)]) == 0
    out, errors = capsys.readouterr()
    assert [re.split(r"\s\s+", line.strip()) for line in out.strip().splitlines()] == [
        ["run/video: 5,000 episodes ended in 5,000 env steps"],
        ["event", "count", "env steps between", "first fifth", "last fifth"],
        ["fell/trip", "2,500", "2", "1", "no event"],
        ["fell/slip", "4", "1,250", "no event", "333"],
        ["episodes", "mean", "first fifth", "last fifth"],
        ["return", "0", "0", "0"],
        ["length", "1", "1", "1"],
    ]
    assert "Skipped the counts" in errors
    assert main(["list", str(learning), "--undrawn", "--json", "--where", "cause=slip"]) == 0
    out, errors = capsys.readouterr()
    ((clip,), is_told) = json.loads(out), "fell/trip" in errors
    assert (clip["cause"], clip["path"][-14:], is_told) == ("slip", "_fell_slip.mp4", True)


@pytest.mark.parametrize("format", ["mp4", "png"])
def test_an_undrawn_clip_has_its_future_path_and_its_numbers(tmp_path, format):
    with watching(tmp_path, 1, data="why", format=format) as recorder:
        add(recorder, {"v1.5": np.ones(1, bool)})
    with warnings_as("error"):
        (clip,) = read_clips(tmp_path, undrawn=True)
    assert (read_clips(tmp_path), clip.data()["why/v1.5"].tolist()) == ([], [False, True])
    with pytest.raises(FileNotFoundError, match="torchrec-video draw"):
        clip.frames()
    assert redraw(clip, Replay(flat()), out=tmp_path / "out" / "a.gif").exists()
    assert [drawn.path for drawn in redraw(tmp_path, Replay(flat()))] == [clip.path]
