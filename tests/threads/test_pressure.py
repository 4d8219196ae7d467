"""Slow and failing destinations, and calls from every place that a call can come from."""

import gc
import random
import signal
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import pytest
import torch

from tests.kit import (
    LOSSLESS,
    Clock,
    Tape,
    attach,
    decode,
    moments,
    run,
    single,
    slow,
    story,
    vector,
    warnings_as,
)
from torchrec_video import Outcome, Recorder, read_clips
from torchrec_video.encode.spool import SpoolWriter
from torchrec_video.threads import backlog


class Stuck(Tape):
    """A logger that returns only once it is released."""

    def __init__(self):
        super().__init__()
        self.released = threading.Event()

    def log_video(self, **arguments):
        assert self.released.wait(60)
        super().log_video(**arguments)


def eventually(look):
    deadline = time.monotonic() + 30
    while not look() and time.monotonic() < deadline:
        time.sleep(0.01)
    return look()


def test_a_stuck_logger_holds_up_neither_steps_nor_the_folder_nor_another_logger(tmp_path):
    stuck = Stuck()
    env, recorder, tape = attach(single(2), stuck, tmp_path, per_episode=True)
    run(env, 600)
    assert eventually(lambda: len(tape.videos) == 300)
    assert [clip.complete for clip in read_clips(tmp_path)] == [True] * 300
    stuck.released.set()
    recorder.close()
    assert [moments(video)[0] for video in stuck.videos] == [(e % 256, 0) for e in range(300)]


@pytest.mark.parametrize(("limit", "value"), [("LOGGER_CLIPS", 3), ("LOGGER_BYTES", 2000)])
def test_past_the_limit_the_env_waits_for_a_logger_with_one_warning(monkeypatch, limit, value):
    monkeypatch.setattr(f"torchrec_video.deliver.delivery.{limit}", value)
    stuck, shown = Stuck(), []
    env = single(2).append_transform(recorder := Recorder(stuck, per_episode=True))
    with warnings_as("always"):
        warnings.showwarning = lambda text, *_: (shown.append(str(text)), stuck.released.set())
        run(env, 400), env.close()
    assert ["Stuck has fallen" in text for text in shown] == [True]
    assert (len(stuck.videos), recorder.stats.seconds_waited > 0) == (200, True)


def test_waiting_for_the_encoder_is_counted_and_warned_about_once(monkeypatch):
    monkeypatch.setattr("torchrec_video.timeline.backpressure._WAITING_SECONDS", 0.05)
    write = SpoolWriter.write
    monkeypatch.setattr(SpoolWriter, "write", lambda *a: time.sleep(0.02) or write(*a))
    env, recorder, _ = attach(single())
    with pytest.warns(UserWarning, match="fifth of its time.*envs=.*skip=.*max_size=") as caught:
        run(env, 50)
    env.close()
    assert (len(caught), recorder.stats.seconds_waited > 0.05) == (1, True)


@pytest.mark.parametrize(("seconds_each", "expected"), [(0.001, 256), (0.125, 8), (3, 2)])
def test_the_backlog_holds_a_second_of_work(monkeypatch, seconds_each, expected):
    class Time:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(backlog, "time", clock := Time())
    work, queued = backlog.Backlog(256, seconds=1, first_items=8), []
    for _ in range(1000):
        clock.now += seconds_each
        if queued:
            queued.pop(0)()
        while not work.is_full:
            work.add(queued.append)
    assert len(queued) == expected


def test_clips_encode_side_by_side(monkeypatch):
    monkeypatch.setattr("torchrec_video.encode.encoder_pool.usable_cores", lambda: 2)
    both, write = threading.Barrier(2), SpoolWriter.write
    monkeypatch.setattr(SpoolWriter, "write", lambda *a: (both.wait(20), write(*a)))
    env, _, tape = attach(Clock([3, 3]), per_episode=True)
    run(env, 3), env.close()
    assert list(map(story, tape.videos)) == [[[(i, 0, t)] for t in range(4)] for i in (0, 1)]


def test_flush_ends_no_clip_and_stats_count_the_finished_ones(tmp_path):
    env, recorder, tape = attach(single(3), tmp_path, per_episode=True, format="png")
    data = run(env, 5)
    recorder.flush()
    assert [len(decode(clip.path)) for clip in read_clips(tmp_path)] == [4, 3]
    assert (recorder.stats.clips, recorder.stats.frames, len(tape.videos)) == (1, 4, 1)
    run(env, 1, data)
    assert [(clip.num_frames, clip.complete) for clip in recorder.dump()] == [(4, True)] * 2


def test_close_ends_the_threads(tmp_path):
    before = set(threading.enumerate())
    env, _, _ = attach(Clock([2, 3]), tmp_path, per_episode=True)
    run(env, 5), env.close()
    assert set(threading.enumerate()) <= before


def test_open_clips_cost_a_slow_file_system_few_renames(tmp_path, monkeypatch):
    renames, replace = [], Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda *a: renames.append(1) or time.sleep(0.02) or replace(*a)
    )
    env = Clock([20] * 64).append_transform(Recorder(tmp_path, per_episode=True, fps=1))
    began = time.monotonic()
    run(env, 20), env.close()
    assert 128 <= len(renames) <= 128 + 2 * (time.monotonic() - began)


@pytest.mark.timeout(20)
def test_a_wait_for_room_ends_after_a_slow_signal_handler_took_its_wake_up():
    work, queued = backlog.Backlog(2), []
    work.add(queued.append), work.add(queued.append)

    def handler(*_):  # as one that calls flush, and waits for room itself
        threading.Timer(0.2, queued.pop()).start()
        work.wait()

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        arguments = threading.get_ident(), signal.SIGUSR1
        threading.Timer(0.05, signal.pthread_kill, arguments).start()
        work.wait()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert (work.is_full, len(queued)) == (False, 1)


@pytest.mark.parametrize("then", ["dump", "close", "collection"])
def test_a_clip_whose_env_was_collected_waits_for_the_next_dump(tmp_path, then):
    recorder = Recorder([tmp_path, tape := Tape()])
    single().append_transform(recorder).rollout(5)
    gc.collect()
    assert ([c.num_frames for c in read_clips(tmp_path)], tape.calls) == ([6], [])
    if then == "dump":
        assert recorder.dump("eval", step=1000) == read_clips(tmp_path)
    elif then == "close":
        recorder.close()
    else:
        del recorder
        gc.collect()
    tag, step = ("video_eval", 1000) if then == "dump" else ("video", 0)
    assert [(c.tag, c.step) for c in read_clips(tmp_path)] == [(tag, step)]
    assert (tape.calls, len(list(tmp_path.iterdir()))) == ([(tag, step, 30)], 2)


def test_a_worker_that_collects_the_env_as_it_starts_holds_nobody_up(monkeypatch):
    """The thread that starts it is one that finishing the env's clips would wait for."""
    recorder, gave_up = Recorder(tape := Tape()), []
    envs = [single().append_transform(recorder)]
    run(envs[0], 2), recorder.flush()
    begin, join = threading.Thread._bootstrap_inner, threading.Thread.join

    def collect_then_begin(thread):
        envs.clear(), gc.collect()
        begin(thread)

    def spy(thread, timeout=None):
        join(thread, timeout)
        gave_up.append(thread.is_alive())

    monkeypatch.setattr(threading.Thread, "_bootstrap_inner", collect_then_begin)
    monkeypatch.setattr(threading.Thread, "join", spy)
    recorder.dump("eval"), recorder.close()
    assert (envs, any(gave_up), [call[0] for call in tape.calls]) == ([], False, ["video_eval"])


def test_only_the_last_of_several_collected_envs_takes_the_dumps_name():
    recorder = Recorder(tape := Tape())
    for _ in range(3):
        single().append_transform(recorder.clone()).rollout(3)
        gc.collect()
    recorder.dump("eval", step=1000)
    assert [call[:2] for call in tape.calls] == [("video", 0), ("video", 3), ("video_eval", 1000)]


@pytest.mark.parametrize("kind", ["next-step", "early reset"])
def test_a_flush_between_a_step_and_its_reset_changes_no_picture(kind):
    def pictures(flushes):
        base = vector([2, 9], "NEXT_STEP") if kind == "next-step" else Clock([9, 9], side=32)
        env, recorder, tape = attach(base, per_episode=True, envs=1, overlays=Outcome())
        result = env.step_mdp(env.step(env.rand_action(run(env, 1))))
        if flushes:
            recorder.flush()
        env.maybe_reset(result) if kind == "next-step" else env.reset()
        env.close()
        return tape.videos[0].tolist()

    assert pictures(True) == pictures(False)


def test_a_logger_may_dump_two_recorders_that_share_it():
    class Shared(Tape):
        def log_video(self, **arguments):
            super().log_video(**arguments)
            both.wait(20)
            assert [recorder.dump() for recorder in recorders] == [[], []]

    both, shared = threading.Barrier(2), Shared()
    recorders = [Recorder(shared, per_episode=True) for _ in range(2)]
    envs = [single(2).append_transform(recorder) for recorder in recorders]
    for env in envs:
        env.rollout(2)
    assert [len(recorder.dump()) for recorder in recorders] == [1, 1]


def test_a_ctrl_c_as_a_clip_opens_costs_one_frame_at_most(monkeypatch):
    def interrupted(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    env, _, tape = attach(single())
    monkeypatch.setattr("torchrec_video.timeline.composer.Composer.opening", interrupted)
    data = env.reset()
    with pytest.raises(KeyboardInterrupt):
        run(env, 1, data)
    run(env, 2, data), env.close()
    assert moments(tape.videos[0])[-2:] == [(0, 2), (0, 3)]


@pytest.mark.parametrize("method", ["start", "dump", "flush", "close", "state_dict"])
@pytest.mark.parametrize("place", ["keep", "logger", "trigger"])
def test_the_users_callbacks_may_call_the_recorder(place, method):
    results = []

    def call(*_, **__):
        results.append(getattr(recorder, method)())
        return True

    class Calling:
        log_video = call

    options = {"keep": {"keep": call}, "trigger": {"episode_trigger": call}}.get(place, {})
    also = [Calling()] if place == "logger" else []
    env, recorder, tape = attach(single(4), *also, per_episode=True, **options)
    data = env.reset()
    for _ in range(3):
        data = run(env, 4, data)
        recorder.flush()
    env.close()
    assert [m for video in tape.videos for m in moments(video)] == [
        (e, t) for e in range(3) for t in range(5)
    ]
    assert len(results) >= 3
    assert method != "dump" or all(result == [] for result in results)


@pytest.mark.parametrize("method", ["dump", slow("close")])
def test_a_signal_handler_may_interrupt_any_line_of_a_step(method):
    """A tracer raises the signal at the n-th line that the package runs, for every n."""
    package = str(Path(sys.modules["torchrec_video"].__file__).parent)
    env, recorder, tape = attach(single(10**6), overlays=Outcome())
    previous = signal.signal(signal.SIGUSR1, lambda *_: getattr(recorder, method)())
    data, steps, lines_left = run(env, 1), 1, -1

    def tracer(frame, event, _):
        nonlocal lines_left
        if not frame.f_code.co_filename.startswith(package):
            return None
        if event == "line" and (lines_left := lines_left - 1) == 0:
            signal.raise_signal(signal.SIGUSR1)
        return tracer

    try:
        while lines_left <= 0:
            data, lines_left = run(env, 1, data), steps // 2 + 1
            sys.settrace(tracer)
            data = run(env, 1, data)
            sys.settrace(None)
            steps += 2
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGUSR1, previous)
    env.close()
    shown = [int(frame[4, 4, 2]) for video in tape.videos for frame in video]
    assert shown == [t % 256 for t in range(steps + 1)]
    assert len(tape.videos) == steps // 2 > 100


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(8))
def test_any_interleaving_puts_each_frame_in_exactly_one_clip(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    chance, per_episode, lengths, steps = random.Random(seed), seed % 2 == 1, [5, 7, 11], 120
    returned, surprises = [], []

    def tolerating_flaky(call, *arguments):
        try:
            return call(*arguments)
        except Exception as error:
            surprises.extend([] if "Flaky: offline" in str(error) else [error])

    def meddle(*_):
        method = chance.choice(["dump", "start", "flush", "close", "state_dict"])
        result = tolerating_flaky(getattr(recorder, method))
        returned.extend(result if result and method == "dump" else ())

    class Flaky:
        def log_video(self, **arguments):
            time.sleep(chance.random() / 200)
            if chance.random() < 0.2:
                meddle()
            if chance.random() < 0.2:
                raise ConnectionError("offline")

    def keep(clip):
        return chance.random() > 0.2 or meddle() or True

    def from_another_thread():
        while not finished.wait(chance.random() / 50):
            meddle()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    options = {"keep": keep, "per_episode": per_episode, "encoding": LOSSLESS}
    env, recorder, tape = attach(Clock(lengths), tmp_path / "clips", Flaky(), **options)
    finished, data = threading.Event(), env.rand_action(env.reset())
    meddlers = [threading.Thread(target=from_another_thread) for _ in range(2)]
    previous = signal.signal(signal.SIGUSR1, meddle)
    try:
        for meddler in meddlers:
            meddler.start()
        for step in range(1, steps + 1):
            tolerating_flaky(env.step, data.clone())
            if (ended := step % torch.tensor(lengths).view(-1, 1) == 0).any():
                tolerating_flaky(env.reset, data.select("index").set("_reset", ended))
    finally:
        finished.set()
        for meddler in meddlers:
            meddler.join()
        signal.signal(signal.SIGUSR1, previous)
    tolerating_flaky(recorder.close)
    returned += recorder.dump()

    clips = read_clips(tmp_path / "clips")
    assert surprises == []
    assert sorted(returned, key=lambda clip: clip.path) == sorted(clips, key=lambda c: c.path)
    for videos in (tape.videos, [decode(clip.path) for clip in clips]):
        tiles = [tile for video in videos for frame in story(video) for tile in frame]
        for row, length in enumerate(lengths):
            expected = [(row, 0, 0)]
            for step in range(steps):
                episode, t = divmod(step, length)
                expected += [(row, episode, 0)] * (per_episode and t == 0 < episode)
                expected += [(row, episode, t + 1)]
            shown = [tile for tile in tiles if tile[0] == row]
            assert shown == expected
