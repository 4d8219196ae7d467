import builtins
import contextlib
import errno
import math
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kit import Clock, Tape, run, warnings_as
from torchrec_video import Event, Keep, Recorder, read_clips
from torchrec_video.encode.tee import Tee

FRAME = np.full((8, 8, 3), 9, np.uint8)


def play(recorder, returns, frames=FRAME):
    for total in returns:
        recorder.add(frames)
        recorder.add(frames, reward=total, terminated=True)
    recorder.flush()


def recorder_for(folder, keep, *also, **options):
    return Recorder([folder, *also], per_episode=True, keep=keep, **{"format": "gif"} | options)


def episodes(folder):
    return [clip.episode for clip in read_clips(folder)]


counts = st.sampled_from([None, 1, 2])


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([-1, 0, 1, 2, math.inf, math.nan]), max_size=9), counts, counts, counts
)
def test_the_folder_holds_the_union_and_a_logger_gets_what_was_kept_then(
    tmp_path_factory, returns, last, best, worst
):
    def union(count):
        rank = lambda n: -2 if math.isnan(returns[n]) else returns[n]  # noqa: E731
        newest = range(count)[::-1][: last or 0]
        highest = sorted(range(count), key=lambda n: -rank(n))[: best or 0]
        return sorted({*newest, *highest, *sorted(range(count), key=rank)[: worst or 0]})

    last = last if last or best or worst else 1
    folder = tmp_path_factory.mktemp("keep")
    with recorder_for(folder, Keep(last=last, best=best, worst=worst), tape := Tape()) as recorder:
        play(recorder, returns)
    assert episodes(folder) == [clip.episode for clip in recorder.dump()] == union(len(returns))
    assert len(list(folder.iterdir())) == 2 * len(episodes(folder))
    assert [step for _, step, _ in tape.calls] == [
        n for n in range(len(returns)) if n in union(n + 1)
    ]


@pytest.mark.parametrize(
    ("options", "room", "expected"),
    [
        ({}, 3, [3, 4, 5]),
        ({"last": 9, "best": 1, "worst": 1}, 3, [0, 1, 5]),
        ({"last": 9, "best": 1}, 2, [1, 5]),
        ({"best": 1}, 0.1, [1]),
    ],
)
def test_over_max_bytes_the_oldest_go_first_and_the_extremes_last(
    tmp_path, options, room, expected
):
    play(recorder_for(tmp_path / "one", None), [0])
    size = read_clips(tmp_path / "one")[0].path.stat().st_size
    play(recorder_for(tmp_path / "all", Keep(max_bytes=room * size, **options)), [0, 9, 1, 2, 3, 4])
    assert episodes(tmp_path / "all") == expected


def test_cameras_go_together_after_the_predicates_and_by_may_be_info(tmp_path):
    scores = iter([5, 9, 7, 1])
    keep = [lambda clip: clip.episode != 1, Keep(best=1, by="score")]
    recorder = recorder_for(tmp_path, keep, per_camera=True, info={"score": lambda: next(scores)})
    play(recorder, [0] * 4, {"a": FRAME, "b": FRAME})
    assert [(clip.episode, clip.camera) for clip in read_clips(tmp_path)] == [(2, "a"), (2, "b")]


@pytest.mark.parametrize("format", ["gif", "png"])
def test_only_this_recorders_files_are_deleted(tmp_path, format):
    play(recorder_for(tmp_path, None, format=format), [1, 2])
    recorder = recorder_for(tmp_path, Keep(last=2), format=format)
    play(recorder, [3, 4])
    *_, mine, replaced = read_clips(tmp_path)
    notes = (mine.path if format == "png" else tmp_path) / "notes.txt"
    notes.write_text("mine")
    sidecar = replaced.path.with_suffix(".json")  # as if another rank had taken the name since
    sidecar.write_text(sidecar.read_text().replace('"created_ns": ', '"created_ns": 1'))
    play(recorder, [5, 6])
    assert sorted(clip.episode_return for clip in read_clips(tmp_path)) == [1, 2, 4, 5, 6]
    assert notes.exists()


@pytest.mark.parametrize(("module", "moment"), [(builtins, "open"), (os, "stat")])
def test_a_reader_is_not_troubled_by_a_deletion_at_any_moment(
    tmp_path, monkeypatch, module, moment
):
    recorder = recorder_for(tmp_path, Keep(last=1))
    play(recorder, [1])
    real, reader, pending = getattr(module, moment), threading.current_thread(), [2]

    def delete_first(path, *arguments, **options):
        if threading.current_thread() is reader and pending and Path(path).parent == tmp_path:
            play(recorder, [pending.pop()])
        return real(path, *arguments, **options)

    monkeypatch.setattr(module, moment, delete_first)
    with warnings_as("error"):
        assert (read_clips(tmp_path), pending) == ([], [])


def test_a_clip_that_is_deleted_while_it_awaits_a_dump_still_reaches_the_logger(tmp_path):
    recorder = recorder_for(tmp_path, Keep(last=1), tape := Tape(), step="dump")
    play(recorder, [1, 2])
    recorder.dump("eval", 9)
    assert (len(tape.calls), [(c.episode, c.step) for c in read_clips(tmp_path)]) == (2, [(1, 9)])


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("2 GB", 2e9),
        ("1.5gb", 1.5e9),
        ("500 MiB", 500 * 2**20),
        ("10k", 1e4),
        ("1e6", 1e6),
        (np.int64(7), 7),
    ],
)
def test_sizes_as_people_write_them(text, size):
    assert Keep(max_bytes=text).max_bytes == size


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Keep(), "would hold nothing"),
        (lambda: Keep(max_bytes="2,5 GB"), "like '2 GB'"),
        (lambda: Recorder(keep=Keep(best=1)), "'episode_return'.*never have.*per_episode=True"),
        (lambda: Recorder(keep=Keep(best=1, by="score"), per_episode=True), "info="),
        (lambda: Keep(last=1, per=9), "best= or worst="),
        (lambda: Keep(last=1, resume="no"), "resume"),
        (lambda: Recorder(keep=Keep(best=1, per=9, by="step"), step="dump"), "step='dump'"),
        (lambda: Recorder(keep=[Keep(last=1), Keep(last=2)]), "one Keep"),
    ],
)
def test_a_keep_that_cannot_work_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_an_episode_that_close_cut_short_does_not_displace_the_best(tmp_path):
    with recorder_for(tmp_path, Keep(best=1)) as recorder:
        play(recorder, [-10])
        recorder.add(FRAME), recorder.add(FRAME, reward=-1)
    assert episodes(tmp_path) == [0]


def episode(recorder, steps, ends=True, frames=FRAME, request_at=None):
    recorder.add(frames)
    for step in range(steps):
        if step == request_at:
            recorder.start("now")
        picture = frames() if callable(frames) else frames
        recorder.add(picture, reward=1, terminated=ends and step == steps - 1)
    recorder.flush()


def returns(folder):
    return [clip.episode_return for clip in read_clips(folder)]


def noise():
    return np.random.randint(256, size=(32, 32, 3), dtype=np.uint8)


@pytest.mark.parametrize("length", [20, 100, 400])
def test_a_request_displaces_neither_the_best_nor_the_worst(tmp_path, length):
    with recorder_for(tmp_path, Keep(best=1, worst=1)) as recorder:
        episode(recorder, 40), episode(recorder, 300), episode(recorder, length, request_at=10)
    assert returns(tmp_path) == [40, 300, length]


def test_one_long_clip_costs_no_other_its_place(tmp_path):
    with recorder_for(tmp_path, Keep(last=2, best=2, max_bytes=30000)) as recorder:
        play(recorder, [900, 800, 1, 2]), episode(recorder, 40, frames=noise)
        assert returns(tmp_path) == [900, 800, 2, 40]
        play(recorder, [3])
    assert returns(tmp_path) == [900, 800, 3]


def test_episodes_that_close_cut_short_displace_no_whole_one(tmp_path):
    env = Clock([4] * 8).append_transform(recorder_for(tmp_path, Keep(last=5)))
    run(env, 10), env.close()
    assert [clip.episode_length for clip in read_clips(tmp_path) if clip.complete] == [4] * 5


def test_if_no_episode_ends_one_warning_says_what_was_ranked(tmp_path):
    recorder = recorder_for(tmp_path, Keep(best=1), video_length=4)
    episode(recorder, 9, ends=False)
    with pytest.warns(UserWarning, match="no whole episode") as caught:
        recorder.close(), recorder.close()
    assert (returns(tmp_path), len(caught)) == ([9], 1)


def test_per_holds_the_best_of_each_stretch(tmp_path):
    with recorder_for(tmp_path, Keep(best=1, per=3)) as recorder:
        play(recorder, [1, 9, 2, 3, 4, 0, -1])
    assert returns(tmp_path) == [9, 4, -1]


@pytest.mark.parametrize("step", [None, "dump"])
def test_a_deleted_clips_name_is_not_given_again(tmp_path, step):
    recorder = recorder_for(tmp_path, Keep(last=1), filename="{terminated}", step=step)
    play(recorder, range(5))
    (clip,) = recorder.dump()
    assert (clip.episode, read_clips(tmp_path)) == (4, [clip])
    play(recorder, [5, 6]), recorder.close()
    assert not clip.path.exists()


def test_dump_leaves_out_a_deleted_clip_whose_name_another_rank_has_taken(tmp_path):
    first, second = (recorder_for(tmp_path, Keep(last=1), filename="clip") for _ in range(2))
    play(first, [1, math.nan]), play(second, [3])
    assert [clip.episode for clip in first.dump()] == [1]
    assert [clip.path.name for clip in second.dump()] == ["clip.gif"]


def test_ranking_episodes_beside_an_event_alone_gives_a_warning_with_a_recipe(tmp_path):
    options = {"event_trigger": Event("terminated"), "keep": Keep(best=1, worst=1)}
    with pytest.warns(UserWarning, match="ranks only the events' clips.*two recorders") as caught:
        Recorder(tmp_path, per_episode=True, **options)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings_as("error"):
        Recorder(tmp_path, **options)
        Recorder(tmp_path, per_episode=True, episode_trigger=1, **options)


def test_max_bytes_with_one_endless_clip_gives_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="video_length") as caught:
        Recorder(tmp_path, keep=Keep(max_bytes="1 GB"))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("kind", ["request", "crash"])
def test_requests_and_crashes_count_toward_the_budget(tmp_path, kind):
    keep = Keep(max_bytes=20000)
    recorder = Recorder(tmp_path, format="gif", event_trigger=Event(before=2), keep=keep)
    for _ in range(10):
        with contextlib.suppress(ZeroDivisionError), recorder:
            recorder.start(length=1) if kind == "request" else None
            episode(recorder, 3, frames=noise), 1 / (kind == "request")
    sizes = [clip.path.stat().st_size for clip in read_clips(tmp_path)]
    assert 20000 - max(sizes) < sum(sizes) <= 20000


@pytest.mark.parametrize("format", ["mp4", "gif", "png"])
@pytest.mark.filterwarnings("ignore:Cannot")
def test_failed_clips_are_closed_listed_and_counted(tmp_path, monkeypatch, format):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fail():
        episode(recorder, 90, ends=False)
        with monkeypatch.context() as patch, contextlib.suppress(RuntimeError):
            patch.setattr(Tee, "_put", full)
            patch.setattr(Path, "write_bytes", full), patch.setattr(Path, "write_text", full)
            recorder.add(FRAME, reward=1, terminated=True), recorder.flush()

    with recorder_for(tmp_path, Keep(last=3), format=format) as recorder:
        fail(), fail(), fail(), fail(), play(recorder, [1])
        clips = read_clips(tmp_path)
        assert not any("writing" in file.read_text() for file in tmp_path.glob("*.json"))
    assert [(clip.episode, clip.complete) for clip in clips] == [(2, False), (3, False), (4, True)]
    assert [clip.num_frames for clip in clips] == [len(clip.frames()) for clip in clips]


@pytest.mark.parametrize(("code", "events"), [(143, ["crash"]), ("why", ["crash"]), (0, [])])
def test_an_exit_with_a_code_saves_the_history(tmp_path, code, events):
    recorder = Recorder(tmp_path, format="gif", event_trigger=Event())
    episode(recorder, 5)
    with pytest.raises(SystemExit), recorder:
        sys.exit(code)
    assert [clip.event for clip in read_clips(tmp_path)] == events
