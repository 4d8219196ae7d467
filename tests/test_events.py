"""Events against a plain model, with the flags arriving late as they do from a GPU."""

import contextlib
import math
import os
import pickle
import random
import runpy
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchrl.envs import StepCounter

from tests.adapters.test_any_loop import reporting
from tests.adapters.test_reference_model import Adding, World, lengths
from tests.kit import (
    Clock,
    ReusingClock,
    Tape,
    attach,
    gym_vector,
    moments,
    needs,
    run,
    single,
    story,
    vector,
)
from torchrec_video import Camera, Event, Keep, Label, Outcome, Recorder, read_clips
from torchrec_video.compose.overlays.outcome import BLUE, ORANGE
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.timeline import history


@contextlib.contextmanager
def late_flags(seed):
    """Seed 0 is a CPU. With 1 nothing arrives until it is waited for, and else at random."""
    chance = random.Random(seed)

    def has_arrived(copy):
        return not seed or (seed > 1 and chance.random() < 0.3)

    with (
        mock.patch.dict(history.LATE_STEPS, cpu=3 if seed else 0),
        mock.patch.object(HostCopy, "has_arrived", has_arrived),
    ):
        yield


def expected_events(world, holds, event, skip):
    """Each clip as (step, env, event_frame, pictures, complete), and the number that are missed."""
    candidates = []
    for row, frames in enumerate(world.lanes):
        was = False
        for index, frame in enumerate(frames):
            if frame.kind == "step":
                now = holds[frame.steps_before][row]
                candidates += [(frame.steps_before, row, index)] if now and not was else []
            was = frame.kind == "step" and now
    clips, missed, open_until = [], 0, {}
    for step, row, index in sorted(candidates):
        if index <= open_until.get(row, -1):
            continue
        if (
            sum(clip[0] > step - max(1, event.before + event.after) for clip in clips)
            >= event.limit
        ):
            missed += 1
            continue
        frames = world.lanes[row]
        own = [i for i, frame in enumerate(frames) if frame.episode == frames[index].episode]
        own = [i for i in own if index - event.before <= i <= index + event.after]
        open_until[row], last = own[-1], frames[own[-1]]
        kept = [i for i in own if (i - index) % skip == 0 or (i == own[-1] and last.ending)]
        complete = bool(last.ending) or own[-1] == index + event.after
        clips.append((step, row, kept.index(index), [frames[i].tiles for i in kept], complete))
    return clips, missed


@settings(max_examples=3 * settings.default.max_examples)
@given(
    lengths,
    st.builds(Event, before=st.integers(0, 4), after=st.integers(0, 3), limit=st.integers(1, 3)),
    st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=4, max_size=20),
    st.sampled_from(["plain", "reused", "native", "stored", "vector", "array", "function", "wrap"]),
    st.sampled_from(["NEXT_STEP", "SAME_STEP", "DISABLED"]),
    st.integers(1, 3),
    st.integers(0, 4),
    st.booleans(),
)
def test_events_match_the_model_however_late_the_flags(
    lengths, event, holds, way, mode, skip, lateness, beside_a_trigger
):
    count, calls = len(lengths), iter(holds)
    when = lambda results: torch.tensor(next(calls)[:count])  # noqa: E731
    event = Event(when, before=event.before, after=event.after, limit=event.limit)
    mode = {
        "plain": "DISABLED",
        "reused": "DISABLED",
        "stored": "DISABLED",
        "native": "SAME_STEP",
    }.get(way, mode)
    options = {"step_trigger": 5, "video_length": 2} if beside_a_trigger else {}
    recorder = Recorder(tape := Tape(), event_trigger=event, skip=skip, **options)
    world, nobody = World(lengths, 99, mode == "SAME_STEP", True), [False] * count
    if is_loop := way in ("array", "function", "wrap"):
        envs = gym_vector(lengths, mode)
        env = recorder.wrap(envs) if way == "wrap" else Adding(envs, recorder, mode, way)
    else:
        kind = Clock if way in ("plain", "stored") else ReusingClock
        env = vector(lengths, mode) if way == "vector" else kind(lengths, native=way == "native")
        env = env if way == "stored" else env.append_transform(recorder)

    with late_flags(lateness):
        state, ended, transitions = env.reset(), nobody, []
        for step in range(len(holds)):
            ended = world.step([not e for e in ended], [row for row, e in enumerate(ended) if e])
            if way == "vector" and mode != "DISABLED" and all(ended):
                return recorder.close()  # TorchRL would reset them a second time
            if is_loop:
                env.step(envs.action_space.sample())
            else:
                transition, state = env.step_and_maybe_reset(env.rand_action(state))
                transitions.append(transition)
            if mode != "NEXT_STEP" and any(ended):
                if is_loop and mode == "DISABLED":
                    env.reset(options={"reset_mask": np.array(ended)})
                world.reset(ended)
                ended = nobody
            if step == 7:
                recorder.flush()
        if way == "stored":
            data = torch.stack(transitions, 1).refine_names(None, "time")
            data["collector", "traj_ids"] = data["pixels"][..., 0, 0, 1].long()
            recorder(data)
        clips = recorder.dump()
    found = [
        (clip.step, clip.env, clip.event_frame, story(video), clip.complete)
        for clip, video in zip(clips, tape.videos, strict=True)
        if clip.event
    ]
    expected, missed = expected_events(world, holds, event, skip)
    assert sorted(found) == expected
    assert (recorder.stats.events, recorder.stats.events_missed) == (len(expected), missed)
    assert beside_a_trigger or len(clips) == len(found)
    recorder.close()


def at(time, env=None):
    """An event's `when`: this step of an episode, for one env or all."""
    return lambda step: (
        (step["pixels"][..., 0, 0, 2] == time) & (env is None or step["index"][..., 0] == env)
    )


def test_one_env_of_thousands_with_two_events_cameras_and_info(tmp_path, device):
    events = [
        Event(at(5, 1999), before=3, after=1, name="fell"),
        Event("terminated", before=1, name="end"),
    ]
    cameras = {"a": "pixels", "b": Camera("pixels", size=4)}
    env, recorder, tape = attach(
        Clock([99] * 2047 + [7], device=device),
        tmp_path,
        event_trigger=events,
        in_keys=cameras,
        per_camera=True,
        info={"index": "index"},
    )
    run(env, 8), env.close()
    assert [
        (c.event, c.env, c.step, c.event_frame, c.height, c.info) for c in read_clips(tmp_path)
    ] == [
        ("fell", 1999, 4, 3, 8, {"index": 1999}),
        ("fell", 1999, 4, 3, 4, {"index": 1999}),
        ("end", 2047, 6, 1, 8, {"index": 2047}),
        ("end", 2047, 6, 1, 4, {"index": 2047}),
    ]
    assert [name for name, _, _ in tape.calls[:2]] == ["video/fell/a", "video/fell/b"]
    assert tape.videos[0][:, 0, 0].tolist() == [[2000 % 256, 0, t] for t in range(2, 7)]
    assert recorder.dump()[2].path.name == "video_000002_env2047_ep0_end_a.mp4"


@pytest.mark.parametrize("lateness", [0, 1])
def test_overlays_show_each_frames_own_values(written, lateness):
    event = Event(at(2, 1), before=5)
    env, _, tape = attach(
        Clock([9, [3, 9]], side=32), event_trigger=event, overlays=[Label(), Outcome()]
    )
    with late_flags(lateness):
        run(env.append_transform(StepCounter(4)), 8), env.close()
    assert written == [[f"#1 t {t} R {2 * t}"] for t in (*range(4), *range(5))]
    edges = [[tuple(frame[16, 0].tolist()) for frame in video] for video in tape.videos]
    assert [edge.index(colour) for edge, colour in zip(edges, (ORANGE, BLUE), strict=True)] == [
        3,
        4,
    ]


@pytest.mark.parametrize("form", [lambda x: x.permute(0, 3, 1, 2) / 255, lambda x: x[..., 2]])
def test_float_and_gray_pixels_are_remembered_as_they_are_shown(form, monkeypatch):
    monkeypatch.setattr("torchrec_video.compose.canvas._CPU_SLICE_VALUES", 200)
    env = Clock([9] * 5).append_transform(lambda data: data.set("seen", form(data["pixels"])))
    env, _, tape = attach(env, in_keys="seen", event_trigger=Event(at(2, 4), after=0))
    run(env, 2), env.close()
    assert tape.videos[0][:, 0, 0, 2].tolist() == [0, 1, 2]


@pytest.mark.parametrize("lateness", [0, 1])
@pytest.mark.parametrize("native", [False, True])
def test_start_gives_a_grid_of_64_that_begins_in_the_past(lateness, native):
    env, recorder, tape = attach(
        Clock([9, 3, *[9] * 68], native=native), event_trigger=Event(before=3)
    )
    with late_flags(lateness):
        data = run(env, 5)
        recorder.start("now", length=2)
        data = run(env, 2, data)
        recorder.start()
        run(env, 5, data)
        clips = recorder.dump()
    assert [(c.tag, c.step, c.event, c.complete) for c in clips] == [
        ("video_now", 5, None, True),
        ("video", 7, None, True),
    ]
    assert moments(tape.videos[0], 63) == [(0, t) for t in range(3, 8)]
    assert moments(tape.videos[0], 1)[:3] == [(0, 2 if native else 3), (1, 1), (1, 2)]
    assert (len(story(tape.videos[0])[0]), len(tape.videos[1])) == (64, 5)


@pytest.mark.parametrize("lateness", [0, 1])
def test_close_during_an_exception_saves_the_history_once(lateness):
    env, recorder, tape = attach(Clock([9, 9]), event_trigger=Event(before=9))
    with late_flags(lateness), pytest.raises(ZeroDivisionError), recorder, recorder:
        run(env, 3), 1 / 0
    assert [(clip.event, clip.event_frame, clip.step) for clip in recorder.dump()] == [
        ("crash", 3, 2)
    ]
    assert moments(tape.videos[0], 1) == [(0, t) for t in range(4)]
    run(env, 3), env.close()
    assert len(tape.videos) == 1


def test_a_pause_leaves_no_gap_inside_a_clip():
    env, recorder, tape = attach(single(), event_trigger=Event(at(6), after=0))
    data = run(env, 2)
    recorder.enabled = False
    data = run(env, 2, data)
    recorder.enabled = True
    run(env, 2, data), env.close()
    assert list(map(moments, tape.videos)) == [[(0, 5), (0, 6)]]


def test_a_finished_env_in_a_partial_step_keeps_its_picture_in_the_history():
    env, recorder, tape = attach(Clock([2, 5]), event_trigger=Event(before=9))
    with contextlib.suppress(ZeroDivisionError), recorder:
        env.rollout(9, break_when_any_done=False, break_when_all_done=True), 1 / 0
    assert [t for _, t in moments(tape.videos[0])] == [0, 1, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("when", "message"),
    [
        (lambda step: 1 / 0, "ZeroDivisionError"),
        (lambda step: step["pixels"], r"one bool for each env.*shape \[2, 8, 8, 3\]"),
        (lambda step: step["done"].any(), r"batch \[2\].*shape \[\]"),
        ("fallen", "no entry 'fallen'.*'terminated'"),
    ],
)
def test_a_bad_when_is_an_error_that_names_the_event(when, message):
    env, _, _ = attach(Clock([9, 9]), event_trigger=Event(when, name="tumble"))
    with pytest.raises(ValueError, match=f"'tumble'.*{message}"):
        run(env, 1)


@pytest.mark.parametrize("way", ["transform", "add"])
def test_a_history_too_large_for_the_device_is_refused_at_the_first_reset(way):
    env, recorder, _ = attach(Clock([9] * 100, side=64), event_trigger=Event(before=10**7))
    with pytest.raises(ValueError, match=r"1.23e\+04 GB.*before=.*envs=.*size="):
        env.reset() if way == "transform" else recorder.add(np.zeros((100, 64, 64, 3), "u1"))


def test_a_recorder_with_events_can_be_pickled(tmp_path):
    recorder = pickle.loads(
        pickle.dumps(Recorder(tmp_path, event_trigger=Event(lambda s: s["done"])))
    )
    single(2).append_transform(recorder).rollout(2)
    assert [clip.num_frames for clip in recorder.dump()] == [3]


@pytest.mark.parametrize("has_history", [False, True])
def test_touching_record_starts_one_clip_and_an_older_file_none(tmp_path, monkeypatch, has_history):
    monkeypatch.setattr("torchrec_video.deliver.requests._PERIOD_SECONDS", 0)
    (tmp_path / "RECORD").touch()
    options = {"event_trigger": Event(before=2)} if has_history else {"step_trigger": False}
    env, recorder, tape = attach(single(), tmp_path, video_length=2, **options)
    data = run(env, 5)
    os.utime(tmp_path / "RECORD", (time.time() - 3600,) * 2)  # as when a backup is restored
    data = run(env, 2, data)
    (tmp_path / "RECORD").touch()
    run(env, 9, data), recorder.close()
    assert list(map(moments, tape.videos)) == [[(0, t) for t in range(9 - 2 * has_history, 11)]]


def test_the_folder_is_there_for_a_request_before_any_clip(tmp_path):
    env, _, _ = attach(single(), tmp_path / "videos", step_trigger=False)
    run(env, 1)
    assert list((tmp_path / "videos").iterdir()) == []


def test_the_example_leaves_a_handful_of_falls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["falls", "320"])
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "falls.py"), run_name="__main__")
    clips = read_clips(tmp_path)
    assert 1 <= len(clips) <= 8
    assert all(clip.event == "fell" and abs(clip.info["angle"]) > math.pi / 8 for clip in clips)


def test_a_key_that_only_some_infos_have_is_an_event_and_one_that_none_has_a_warning():
    needs("gymnasium", "1.1")
    events = [Event("won", before=1), Event("wno")]
    env = Recorder(tape := Tape(), event_trigger=events).wrap(reporting("SAME_STEP"))
    env.reset()
    for _ in range(4):
        env.step(np.array([0, 1]))
    with pytest.warns(UserWarning, match="waits for 'wno'") as caught:
        env.close()
    assert (list(map(story, tape.videos)), len(caught)) == ([[[(1, 0, 2)]] * 2], 1)


@pytest.mark.parametrize("lateness", [0, 1])
def test_a_step_function_gives_the_events_own_step(lateness):
    base = single()
    env, recorder, _ = attach(base, event_trigger=Event(at(3), before=0), step=lambda: base.time[0])
    with late_flags(lateness):
        run(env, 9)
    assert [clip.step for clip in recorder.dump()] == [3]


def test_keep_spares_a_crash_and_a_request_but_not_an_event_named_crash(tmp_path):
    keep = [lambda clip: clip.event != "crash" or clip.env is not None, Keep(best=1)]
    event = Event("done", before=1, name="crash", limit=9)
    env, recorder, _ = attach(single(2), tmp_path, event_trigger=event, keep=keep)
    with contextlib.suppress(ZeroDivisionError), recorder:
        recorder.start(length=1)
        run(env, 6), 1 / 0
    found = [(clip.event, clip.env) for clip in read_clips(tmp_path)]
    assert found == [(None, None), ("crash", 0), ("crash", None)]


@pytest.mark.parametrize("options", [{"event_trigger": Event(before=0)}, {"step_trigger": False}])
def test_a_request_ends_even_if_the_episode_does_not(tmp_path, monkeypatch, options):
    monkeypatch.setattr("torchrec_video.recording._MAX_REQUESTED_FRAMES", 4)
    env, recorder, _ = attach(single(), tmp_path, **options)
    (tmp_path / "RECORD").touch()
    run(env, 9)
    assert [(clip.num_frames, clip.complete) for clip in recorder.dump()] == [(4, True)]


def test_no_picture_from_before_a_pause_stands_in_after_it():
    env, recorder, tape = attach(Clock([4], native=True), event_trigger=Event("done"))
    data = run(env, 2)
    recorder.enabled = False
    data = run(env, 5, data)
    recorder.enabled = True
    run(env, 5, data), env.close()
    assert [{episode for episode, _ in moments(video)} for video in tape.videos] == [{2}]
