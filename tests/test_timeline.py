"""What the timeline promises under interrupts, under load and at a loop's first call."""

import gc
import itertools
import json
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import torchrec_video
from tests.kit import Clock, Tape, decode, gym_vector, moments, run, slow, story, warnings_as
from torchrec_video import Event, Label, Outcome, Plot, Recorder, Replay, Text, read_clips
from torchrec_video.compose.overlays.painter import Painter
from torchrec_video.deliver.preparer import BACKLOG_BYTES
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.loops.infos import final_observation
from torchrec_video.timeline.history import History

PACKAGE = str(Path(torchrec_video.__file__).parent)


def pictures(time, envs=4, side=8):
    """As a `Clock` draws them, in its first episode."""
    colours = torch.tensor([(env % 255 + 1, 0, time) for env in range(envs)], dtype=torch.uint8)
    return colours.view(-1, 1, 1, 3).expand(-1, side, side, 3).contiguous()


def add(recorder, time, falls=False, envs=4, side=8):
    values = {"fell": torch.full([envs], falls)}
    recorder.add(pictures(time, envs, side), reward=torch.ones(envs), values=values)


def interrupted(step, line):
    """Call `step` with a Ctrl-C before the package's so-manieth line. False if it has fewer.

    One that comes before the recorder has looked at the step is no different from one just before
    the call, so the call is then made again.
    """
    lines, functions = itertools.count(), set()

    def trace(frame, event, _):
        functions.add(frame.f_code.co_name)
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

    sys.settrace(trace)
    try:
        step()
    except KeyboardInterrupt:
        return "_in_turn" in functions or not step()
    finally:
        sys.settrace(None)
    return False


def check_true_or_incomplete(clips, videos):
    for clip, video in zip(clips, videos, strict=True):
        frames = story(video)
        times = [frame[0][2] for frame in frames]
        assert all(len({tile[1:] for tile in frame}) == 1 for frame in frames)
        assert clip.env is None or {frame[0][0] for frame in frames} == {clip.env}
        assert (len(times), times) == (clip.num_frames, sorted(set(times)))
        if clip.complete or clip.event == "fell":
            assert times == list(range(times[0], times[-1] + 1)), clip
        if clip.event == "fell" and (clip.complete or clip.event_frame < len(times)):
            assert times[clip.event_frame] in (5, 6), clip
        if clip.complete and clip.event is None and clip.episode_length is not None:
            assert clip.episode_length == clip.episode_return == times[-1], clip


FELL = Event("fell", before=3, after=2, name="fell")
WAYS = {
    "an event fires": ({"event_trigger": FELL}, 5),
    "an event's clip ends": ({"event_trigger": FELL, "overlays": Outcome()}, 7),
    "a grid": ({}, 5),
    "per episode": ({"per_episode": True, "video_length": 6, "overlays": Outcome()}, 5),
}


@pytest.mark.filterwarnings("ignore:.*black throughout")
@pytest.mark.parametrize("stride", [11, slow(1)])
@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_after_ctrl_c_at_any_line_each_clip_is_true_or_incomplete(way, goes_on, stride, tmp_path):
    options, moment = WAYS[way]
    for line in itertools.count(0, stride):
        recorder = Recorder(tmp_path / str(line), format="gif", **options)
        recorder.add(pictures(0, 2))
        for time in range(1, moment):
            add(recorder, time, time >= 5, 2)
        recorder.flush()  # so that each run takes the same lines
        came = interrupted(lambda: add(recorder, moment, True, 2), line)  # noqa: B023
        for time in range(moment + 1, 10 if goes_on else 0):
            add(recorder, time, True, 2)
        recorder.close()
        clips = read_clips(tmp_path / str(line))
        check_true_or_incomplete(clips, [decode(clip.path) for clip in clips])
        assert not any("writing" in x.read_text() for x in tmp_path.glob(f"{line}/*.json"))
        if not came:
            break
    assert (line > 100, len(clips) > 0) == (True, True)


def test_ctrl_c_while_four_events_leave_the_ring_costs_none_of_their_frames(monkeypatch):
    def gather(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    recorder = Recorder(tape := Tape(), event_trigger=Event("fell", before=60, name="fell"))
    for time in range(100):
        add(recorder, time)
    monkeypatch.setattr(History, "gather", gather)
    with pytest.raises(KeyboardInterrupt), recorder:
        add(recorder, 100, True)
    falls = [(c, v) for c, v in zip(recorder.dump(), tape.videos, strict=True) if c.env is not None]
    assert [(clip.event_frame, clip.complete) for clip, _ in falls] == [(60, False)] * 4
    assert [moments(video) for _, video in falls] == [[(0, t) for t in range(40, 101)]] * 4


def test_many_events_keep_to_the_queue_limit_and_all_waiting_is_counted(monkeypatch):
    gathered, gather, write = [], History.gather, ClipWriter.write
    opened = threading.Event()

    def noted(history, places):
        gathered.append(history.frame_bytes * len(places))
        return gather(history, places)

    monkeypatch.setattr(History, "gather", noted)
    monkeypatch.setattr(ClipWriter, "write", lambda *x: opened.wait(60) and write(*x))
    event, size = Event("fell", before=20, after=0, limit=32), {"envs": 32, "side": 192}
    with Recorder(Tape(), event_trigger=event, keep=lambda clip: False) as recorder:
        for time in range(22):
            add(recorder, time, **size)
        add(recorder, 22, True, **size)
        loop = threading.Thread(target=lambda: [add(recorder, t, True, **size) for t in (23, 24)])
        loop.start()
        loop.join(0.5)
        is_held, held = loop.is_alive(), sum(gathered)
        opened.set()
        loop.join()
        assert (is_held, recorder.stats.seconds_waited > 0.3) == (True, True)
    assert held <= BACKLOG_BYTES < sum(gathered) == 32 * 21 * 192 * 192 * 3


def test_a_plot_adds_little_to_the_history():
    def peak(**options):
        with Recorder(Tape(), event_trigger=Event("fell", before=120), **options) as recorder:
            frames, flags = pictures(1, 4096), {"values": {"fell": np.zeros(4096, bool)}}
            tracemalloc.start()
            with torch.profiler.profile(profile_memory=True) as profile:
                for _ in range(130):
                    recorder.add(frames, reward=np.ones(4096, np.float32), **flags)
            arrays = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return arrays + sum(event.self_cpu_memory_usage for event in profile.events())

    assert 4096 * 120 * 8 * 8 * 3 < peak() < peak(overlays=Plot()) * 1.1 < 1.3 * peak()


def test_a_loop_may_begin_with_a_step_and_its_event_counts(tmp_path):
    with warnings_as("error"):  # noqa: SIM117
        with Recorder(tmp_path, event_trigger=Event("fell", after=2, limit=1)) as recorder:
            for time in range(4):
                add(recorder, time, True)
    (clip,) = read_clips(tmp_path)
    assert (clip.event_frame, clip.num_frames, recorder.stats.events_missed) == (0, 3, 3)


def test_after_close_a_step_may_have_another_batch_size():
    with Recorder(tape := Tape()) as recorder:
        add(recorder, 0), add(recorder, 1), recorder.close()
        add(recorder, 2, envs=2), add(recorder, 3, envs=2)
    assert [[len(frame) for frame in story(video)] for video in tape.videos] == [[4, 4], [2, 2]]


def test_a_repeated_terminal_picture_keeps_its_caption(monkeypatch):
    captions, draw = [], Painter.paint
    envs = gym_vector([2], "SAME_STEP")
    text = Text(lambda: f"task {envs.envs[0].episode}")

    def noted(painter, canvas, group, values):
        captions.append(values[text][0])
        draw(painter, canvas, group, values)

    monkeypatch.setattr(Painter, "paint", noted)
    env = Recorder(Tape(), per_episode=True, overlays=text).wrap(envs)
    env.reset(), [env.step([0]) for _ in range(4)], env.close()
    assert captions == ["task 0"] * 3 + ["task 1"] * 3


def test_an_open_clip_claims_no_return(tmp_path):
    with Recorder(tmp_path, per_episode=True, overlays=Label()) as recorder:
        env = Clock([999]).append_transform(recorder)
        run(env, 70), recorder.flush()
        (sidecar,) = [json.loads(file.read_text()) for file in tmp_path.glob("*.json")]
    assert (sidecar["episode_return"], sidecar["episode_length"]) == (None, None)
    assert read_clips(tmp_path)[0].episode_return == 70


@pytest.mark.parametrize(("per", "steps"), [(None, [3, 7, 11, 15, 19]), (10, [3, 15]), (99, [3])])
def test_per_spaces_the_clips_of_envs_that_fall_all_the_time(per, steps):
    event = Event("terminated", before=2, after=0, limit=1, per=per)
    recorder = Recorder(Tape(), event_trigger=event)
    run(Clock([4, 4]).append_transform(recorder), 20)
    assert [clip.step for clip in recorder.dump()] == steps
    assert recorder.stats.events + recorder.stats.events_missed == 10


@pytest.mark.parametrize("per", [0, 1.5, "often"])
def test_a_bad_per_is_refused(per):
    with pytest.raises((TypeError, ValueError), match="per"):
        Event("fell", per=per)


@pytest.fixture
def one_gather_at_a_time(monkeypatch):
    monkeypatch.setattr("torchrec_video.timeline.outbox.BACKLOG_BYTES", 1)
    opened, write = threading.Event(), ClipWriter.write
    monkeypatch.setattr(ClipWriter, "write", lambda *x: opened.wait(60) and write(*x))
    return opened


def test_a_pause_overwrites_no_picture_that_has_yet_to_leave(one_gather_at_a_time):
    with Recorder(tape := Tape(), event_trigger=Event("fell", before=20, after=0)) as recorder:
        for time in range(31):
            add(recorder, time, time == 30)
        threading.Timer(0.3, one_gather_at_a_time.set).start()
        for time in range(31, 50):
            recorder.enabled = time > 40
            add(recorder, time)
    assert [moments(video) for video in tape.videos] == [[(0, t) for t in range(10, 31)]] * 4


def test_event_clips_finish_while_the_loop_does_something_else(one_gather_at_a_time):
    finished = threading.Semaphore(0)
    event = Event("fell", before=20, after=0)
    with Recorder(Tape(), event_trigger=event, keep=lambda clip: finished.release()) as recorder:
        for time in range(8):
            add(recorder, time, time == 6)
        one_gather_at_a_time.set()
        assert [finished.acquire(timeout=20) for _ in range(4)] == [True] * 4


def test_a_step_whose_picture_fails_still_ends_its_episode():
    recorder = Recorder(tape := Tape(), event_trigger=Event("fell", before=9, after=0))
    recorder.add(pictures(0, 1)), add(recorder, 1, envs=1)
    with pytest.raises(ZeroDivisionError):
        recorder.add(lambda: 1 / 0, reward=[1], terminated=[True], values={"fell": [False]})
    recorder.add(pictures(10, 1)), add(recorder, 11, True, envs=1)
    (clip,) = recorder.dump()
    assert (clip.episode, moments(tape.videos[0])) == (1, [(0, 10), (0, 11)])


def test_a_render_that_raises_at_an_event_costs_neither_its_clip_nor_the_crash_clip():
    recorder = Recorder(tape := Tape(), event_trigger=Event("fell", after=0))
    recorder.add(pictures(0, 1)), add(recorder, 1, envs=1)
    with pytest.raises(ZeroDivisionError), recorder:
        recorder.add(lambda: 1 / 0, reward=[1], values={"fell": [True]})
    assert [moments(video) for video in tape.videos] == [[(0, 0), (0, 1), (0, 1)]] * 2


@pytest.mark.parametrize("share", [0.01, 0.5, 1])
def test_masked_resets_with_no_step_between_them_take_flat_memory(share):
    random, envs = np.random.default_rng(0), 256
    shown = np.zeros(envs, int)

    def live_tensors():
        gc.collect()
        return sum(x.nbytes for x in gc.get_objects() if type(x) is torch.Tensor)

    with Recorder(tape := Tape(), event_trigger=Event("fell", after=0, limit=3)) as recorder:
        add(recorder, 0, envs=envs), add(recorder, 1, envs=envs)
        sizes = []
        for time in range(2, 802):
            mask = random.random(envs) < share
            recorder.add(pictures(time % 200 + 2, envs), first=mask)
            shown[mask] = time % 200 + 2
            if time % 400 == 1:
                sizes.append(live_tensors())
        add(recorder, 250, True, envs=envs)
    assert sizes[1] - sizes[0] < 12 * pictures(0, envs).nbytes * min(1, 10 * share)
    assert [moments(video) for video in tape.videos] == [[(0, x), (0, 250)] for x in shown[:3]]


def test_events_go_on_after_an_earlier_checkpoint_is_loaded():
    event = Event("fell", before=1, after=0, limit=1, per=10)
    with Recorder(Tape(), event_trigger=event) as recorder:
        add(recorder, 0, envs=1)
        checkpoint = recorder.state_dict()
        for _ in range(2):
            for time in range(100):
                add(recorder, time, time % 10 == 5, envs=1)
            recorder.load_state_dict(checkpoint)
        assert (recorder.stats.events, recorder.stats.events_missed) == (20, 0)


@pytest.mark.parametrize(
    "options", [{"event_trigger": Event("fell", after=0)}, {"per_episode": True}]
)
def test_states_that_begin_as_integers_keep_their_later_fractions(options, tmp_path):
    with Recorder(tmp_path, render=Replay(), **options) as recorder:
        recorder.add(np.array([0, 0]))
        for value in (0.3, 0.6, 0.9):
            recorder.add(np.array([value, 1]), reward=1, values={"fell": value > 0.8})
    (file,) = tmp_path.glob("*.npz")
    assert np.load(file)["state"][:, 0].tolist() == [0, 0.3, 0.6, 0.9]


def test_one_env_on_a_device_ignores_an_old_terminal_observation():
    final, newest = torch.zeros(1, 3), torch.ones(1, 3)
    for has_ended, expected in ((False, newest), (True, final)):
        on_device = torch.tensor([has_ended])  # a host's mask would be NumPy's
        assert final_observation({"final_obs": final}, newest, on_device).equal(expected)
