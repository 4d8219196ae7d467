"""The table of episodes: its rows in every loop, its sample, and its file."""

import json
import math
import random
import threading
from unittest import mock

import numpy as np
import pytest
import torch

from tests.kit import Tape, slow, warnings_as
from tests.loops_kit import LENGTHS, LOOPS, pictures_of, play, signal
from tests.test_blocks import as_on_a_gpu
from torchrec_video import Event, Keep, Recorder, Replay, read_clips, read_episodes, recording
from torchrec_video.cli import main
from torchrec_video.stored.counts import read_counts
from torchrec_video.stored.recorder_files import Period, step_offsets
from torchrec_video.timeline import episode_table, timeline

OWN = "tag rank env episode step length return terminated truncated success".split()  # noqa: SIM905


def rows_of(folder):
    columns = {name: column.tolist() for name, column in read_episodes(folder).items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def watching(folder, count=2, values=None, **options):
    event = Event("why", before=1, after=0, limit=1, per=10**9, name="fell")
    recorder = Recorder(folder, **{"render": Replay(), "event_trigger": event} | options)
    recorder.add(np.zeros((count, 3)), values=values)
    return recorder


def add(recorder, ended, why=None, **values):
    ended = np.asarray(ended, bool)
    flags = {"reward": np.ones(len(ended)), "terminated": ended, "first": ended}
    why = ended if why is None else why
    recorder.add(np.zeros((len(ended), 3)), values={"why": why, **values}, **flags)


def true_row(loop, env, episode):
    length = LENGTHS[env][episode % len(LENGTHS[env])]

    def each(name):
        return [signal(name, env, episode, step) for step in range(1, length + 1)]

    def before_last_step(name, has_reset_value=True):
        return signal(name, env, episode, length - 1 if length > 1 or has_reset_value else 1)

    is_cut, hits = episode % 3 == 2, np.array([0, *each("hit")]) > 0
    # A reset within the step gives no info of its own, unless the info has the last pictures.
    has_info = not ("same step" in loop and "add" in loop) and "managers" not in loop
    return {
        "length": length,
        "return": sum(each("reward")),
        "terminated": not is_cut,
        "truncated": is_cut,
        "success": any(each("a/b")),
        "hit": int((hits[1:] & ~hits[:-1]).sum()),
        "episode_step": length - 1,
        "deep": before_last_step("deep/hit", has_info),
        "seen": before_last_step("seen", has_info or "managers" in loop),
        "planned": each("plan/hit")[-1],
        "weight": 1,
    }


@pytest.mark.parametrize("way", ["blocks", "rows", slow("late")])
@pytest.mark.parametrize("loop", [x for x in LOOPS if "native" not in x and "sb3" not in x])
def test_each_ended_episode_has_a_row_with_the_factors_that_its_last_step_began_with(
    tmp_path, monkeypatch, loop, way
):
    monkeypatch.setattr(timeline, "USES_BLOCKS", way != "rows")
    if way == "late":
        as_on_a_gpu(monkeypatch, 0)
    info = {"deep": "deep/hit", "seen": "observation/seen", "planned": "plan/hit"}
    info |= {"r": "reward", "hit_": "hit", "ok": "a/b", "lr": lambda: 0.1}  # none is a factor
    event = Event("hit", before=1, after=0, limit=1, per=10**6, name="hit")
    options = {"event_trigger": event, "info": info, "success": "a/b", **pictures_of(loop)}
    walkers = play(loop, Recorder(tmp_path, format="gif", **options), 40)
    rows = rows_of(tmp_path)
    assert set(rows[0]) - {"go"} == {
        *OWN,
        "hit",
        "episode_step",
        "deep",
        "seen",
        "planned",
        "weight",
    }
    assert [row["step"] for row in rows] == sorted(row["step"] for row in rows)
    for walker in walkers:
        own = [row for row in rows if row["env"] == walker.index]
        assert [row["episode"] for row in own] == [*range(walker.episode + any(walker.ends()))]
        for row in own:
            expected = true_row(loop, walker.index, row["episode"])
            if loop == "stored" and row["length"] == 1:  # whose resets are only inferred
                del expected["deep"], expected["seen"]
            assert {name: row[name] for name in expected} == expected


def test_an_end_that_comes_after_its_step_has_a_row_and_a_pause_has_none(tmp_path):
    with watching(tmp_path, 1, {"level": [5]}, info={"level": "level"}) as recorder:
        for level in 6, 7, 8:
            add(recorder, [False], level=[level])
        recorder.add(np.zeros((1, 3)), values={"level": [1]})
        recorder.enabled = False
        add(recorder, [True], level=[2])
        add(recorder, [False], level=[3])
        recorder.enabled = True
        add(recorder, [True], level=[4])
    names = "episode", "step", "length", "truncated", "level"
    assert [[row[x] for x in names] for row in rows_of(tmp_path)] == [
        [0, 2, 3, True, 7],
        [2, 5, 2, False, 3],
    ]


def test_success_alone_saves_a_table_and_other_recorders_none(tmp_path):
    for name, options in {"rated": {"success": "why"}, "plain": {}}.items():
        with watching(tmp_path / name, event_trigger=None, per_episode=True, **options) as recorder:
            add(recorder, [True, True], np.array([False, True]))
    with Recorder(Tape(), event_trigger=Event("terminated")) as recorder:
        recorder.add(np.zeros((8, 8, 3), np.uint8), terminated=True)
    assert read_episodes(tmp_path / "rated")["success"].tolist() == [False, True]
    assert {name: len(x) for name, x in read_episodes(tmp_path / "plain").items()} == dict.fromkeys(
        [*OWN, "weight"], 0
    )
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        read_episodes(tmp_path / "missing")


def test_ranks_stand_side_by_side_and_a_restart_comes_after_them(tmp_path):
    for start, rank in (0, 1), (0, 0), (1, 0):
        with mock.patch.dict("os.environ", RANK=str(rank)):
            options = {"info": {"start": "start"}, "step": "frames", "envs": [2]}
            with watching(tmp_path, 3, **options) as recorder:
                for _ in range(2):
                    add(recorder, [True] * 3, start=np.full(3, start))
    assert [(x["start"], x["step"], x["rank"], x["env"]) for x in rows_of(tmp_path)] == [
        (0, 0, 0, 2),
        (0, 0, 1, 2),
        (0, 3, 0, 2),
        (0, 3, 1, 2),
        (1, 0, 0, 2),
        (1, 3, 0, 2),
    ]


def test_factors_of_any_usual_form_and_name(tmp_path):
    odd = "=a,'b'\n<i>\x1b[2J"
    values = {
        "text": ["ice", odd],
        "array": np.array(["x", "y"]),
        "flag": torch.tensor([True, False]),
        "vector": np.array([[0.1, 2], [3, 4]]),
        "some": [None, 7],
        "half": torch.tensor([[0.5], [1]], dtype=torch.bfloat16),
        "shared": 9,
    }
    info = {name: name for name in values} | {"length": "shared", odd: "text"}
    with warnings_as("error"), watching(tmp_path, values=values, info=info) as recorder:
        add(recorder, [True, True], **values)
    first, second = rows_of(tmp_path)
    assert math.isnan(first.pop("some"))
    assert {name: x for name, x in second.items() if name not in OWN} == {
        **{"fell": 1, "episode_step": 0, "text": odd, "array": "y", "flag": False, "some": 7},
        **{"vector[0]": 3, "vector[1]": 4, "half": 1, "shared": 9, "factor.length": 9, odd: odd},
        "weight": 1,
    }
    assert (first["vector[0]"], first["flag"], first["length"]) == (0.1, True, 1)


@pytest.mark.parametrize(
    ("value_at", "reason"),
    [
        (lambda step: np.zeros((2, 20)), "20 numbers"),
        (lambda step: [f"id{step}", "x"], "over 64 different values"),
        (lambda step: np.zeros((2, 1 + (step > 50))), "shape has changed"),
        (lambda step: ["a", "b"] if step < 50 else [1, 2], "both numbers and text"),
    ],
)
def test_a_factor_that_cannot_be_held_costs_its_column_and_one_warning(tmp_path, value_at, reason):
    recorder = watching(tmp_path, info={"bad": "bad", "good": "good"})
    with warnings_as("always", record=True) as caught, recorder:
        for step in range(100):
            add(recorder, [step % 10 == 9, False], bad=value_at(step), good=np.ones(2))
            if step == 20:
                recorder.flush()
    assert [reason in str(x.message) for x in caught] == [True]
    assert [(row["good"], "bad" in row) for row in rows_of(tmp_path)] == [(1, False)] * 10
    assert "bad" in read_clips(tmp_path, undrawn=True)[0].info


def test_later_episodes_are_a_bounded_fair_sample_that_keeps_rare_causes(tmp_path, monkeypatch):
    monkeypatch.setattr(episode_table, "WHOLE_EPISODES", 500)
    monkeypatch.setattr(episode_table, "_SAMPLED_EPISODES", 2000)
    draws, envs, steps = np.random.default_rng(0), 64, 2000
    ended = draws.random((steps, envs)) < np.linspace(0.6, 0.1, steps)[:, None]
    is_rare = ended & (draws.random((steps, envs)) < 0.002)
    with watching(tmp_path, envs, keep=Keep(max_bytes=1)) as recorder:
        for step in range(steps):
            add(
                recorder,
                ended[step],
                {"often": ended[step] & ~is_rare[step], "rare": is_rare[step]},
            )
            if step % 150 == 0:  # the file is appended to, and written anew after a thinning
                recorder.flush()
    table = read_episodes(tmp_path)
    weight, places = table["weight"], table["step"] * envs + table["env"]
    assert 1500 <= len(weight) <= 2500
    assert places[:500].tolist() == np.flatnonzero(ended)[:500].tolist()
    assert set(weight[:500]) == set(weight[table["fell/rare"] > 0]) == {1}
    assert places[table["fell/rare"] > 0].tolist() == np.flatnonzero(is_rare).tolist()
    for half in slice(0, 1000), slice(1000, 2000):
        is_inside = (table["step"] >= half.start) & (table["step"] < half.stop)
        assert weight[is_inside].sum() == pytest.approx(ended[half].sum(), rel=0.15)
    mean_length = np.average(table["length"], weights=weight)
    assert mean_length == pytest.approx(steps * envs / ended.sum(), rel=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_a_damaged_table_gives_one_warning_and_hides_nothing_else(tmp_path, capsys, seed):
    with watching(tmp_path, 1) as recorder:
        for _ in range(3):
            add(recorder, [True]), recorder.flush()
    (file,) = tmp_path.glob("*.episodes")
    whole = file.read_bytes()
    at = random.Random(seed).randrange(len(whole)) if seed > 1 else seed * (len(whole) - 9)
    file.write_bytes(whole[:at] if seed < 4 else whole[:at] + b"\xff" * 600 + whole[at + 600 :])
    with pytest.warns(UserWarning, match="Skipped .*episodes") as caught:
        steps = read_episodes(tmp_path)["step"].tolist()
    assert (len(caught), steps) == (1, [0, 1][: len(steps)])
    assert seed != 1 or steps == [0, 1]
    assert main(["list", str(tmp_path), "--undrawn"]) == 0
    out, errors = capsys.readouterr()
    assert (errors.count("Skipped"), "_fell.mp4" in out, "3 episodes" in out) == (1, True, True)


def test_slow_steps_are_saved_by_the_clock_even_if_no_more_come(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "SECONDS_BETWEEN_SAVES", 0.01)
    threads = threading.enumerate()
    with watching(tmp_path, 1) as recorder:
        for _ in range(36):
            add(recorder, [True])
        for _ in range(3000):
            lines = [line for file in tmp_path.glob("*.csv") for line in read_counts(file)]
            with warnings_as("ignore"):  # a part may be half written just now
                saved = len(read_episodes(tmp_path)["step"]), sum(x.episodes for x in lines)
            if saved == (36, 36):
                break
            threading.Event().wait(0.01)
        assert saved == (36, 36)
    assert set(threading.enumerate()) <= set(threads)


def test_a_table_that_is_deleted_or_cannot_be_saved_is_written_whole_later(tmp_path, monkeypatch):
    with watching(tmp_path, 1) as recorder:
        add(recorder, [True]), recorder.flush()
        next(tmp_path.glob("*.episodes")).unlink()
        add(recorder, [True]), recorder.flush()
        with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="counts"):  # noqa: PT031
            patch.setattr("pathlib.Path.open", mock.Mock(side_effect=OSError(28, "No space")))
            add(recorder, [True]), recorder.flush()
        add(recorder, [True])
    assert read_episodes(tmp_path)["step"].tolist() == [0, 1, 2, 3]


def test_the_jobs_random_numbers_stay_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(episode_table, "_SAMPLED_STEPS", 50)
    before = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), random.getstate()
    with watching(tmp_path) as recorder:
        for _ in range(200):
            add(recorder, [True, False])
    after = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), random.getstate()
    assert after == before


@pytest.mark.parametrize("loaded_step", [0, 100_000])
def test_what_follows_a_checkpoint_comes_after_the_steps_before_it(tmp_path, capsys, loaded_step):
    with watching(tmp_path, 1, {"late": [0]}, info={"late": "late"}) as recorder:
        for _ in range(1000):
            add(recorder, [True], late=[0])
        add(recorder, [False], [True], late=[1])
        checkpoint = recorder.state_dict()
        checkpoint["counters"][:] = torch.tensor([loaded_step, 7])
        recorder.load_state_dict(checkpoint)
        for step in range(500):
            add(recorder, [step % 10 == 9], late=[1])
    table = read_episodes(tmp_path)
    assert table["late"].tolist() == [0] * 1000 + [1] * 50
    assert (table["step"][1000], table["fell"][1000]) == (loaded_step + 9, 2)
    main(["list", str(tmp_path), "--by", "late", "--json"])
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["value"], row["env_steps"]) == (1, 301)
    assert row["events"] == 31


def test_a_second_env_may_have_another_size_and_other_factors(tmp_path):
    with watching(tmp_path, 2, step="frames", info={"kind": "kind"}) as recorder:
        add(recorder, [False, False], kind=[1, 2]), add(recorder, [True, False], kind=[1, 2])
        recorder.close()
        recorder.add(np.zeros((8, 3)))
        with pytest.warns(UserWarning, match="both numbers and text"):
            add(recorder, [True] + [False] * 7, kind=["a"] * 8)
    assert read_episodes(tmp_path)["step"].tolist() == [2, 16]
    np.testing.assert_equal(read_episodes(tmp_path)["kind"], [1, math.nan])


def test_a_restart_with_more_ranks_comes_after_the_job_before():
    first = [Period(0, 10, rank, 0, 99) for rank in (0, 1)]
    second = [Period(20 + place, 30, rank, 0, 49) for place, rank in enumerate([2, 0, 3, 1])]
    assert step_offsets(first + second) == [0, 0, 100, 100, 100, 100]


def test_the_clock_calls_no_function_of_the_users_from_its_own_thread(tmp_path, monkeypatch):
    as_on_a_gpu(monkeypatch, 0)
    threads = []
    info = {"thread": lambda: threads.append(threading.current_thread()) or 1}
    with watching(tmp_path, 1, info=info) as recorder:
        for step in range(8):
            add(recorder, [step == 7])
        for _ in range(2):
            tick = threading.Thread(target=recorder._recording._save_by_the_clock)
            tick.start(), tick.join()
        add(recorder, [False])
        assert threads == [threading.current_thread()]
