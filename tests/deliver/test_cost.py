"""Delivering a clip takes the same work, however many clips the folder holds."""

import collections
import dataclasses
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from torchrec_video import Clip, Keep, Recorder
from torchrec_video.deliver.budget import Budget
from torchrec_video.deliver.held import Held

CLIP = Clip(path=None, tag="a", step=0, num_frames=2, fps=1, height=8, width=8, terminated=True)


class States:
    is_pinned, bytes = False, 1

    def size(self):
        return self.bytes

    def has_all_files(self):
        return self.bytes > 1


def held(number, has_states=False):
    clip = dataclasses.replace(CLIP, step=number, episode_return=number * 37 % 101)
    return Held(clip, 1, [], states=States() if has_states else None, models={Path("model"): 0})


def lines_run(function, *arguments):
    counts, before = collections.Counter(), sys.gettrace()

    def trace(frame, event, argument):
        counts[event] += 1
        return trace

    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return counts["line"]


@pytest.mark.parametrize("has_states", [False, True])
@pytest.mark.parametrize(
    "keep_for",
    [
        lambda count: Keep(best=1, worst=1, per=2),
        lambda count: Keep(last=count),
        lambda count: Keep(max_bytes=count),
        lambda count: Keep(last=5, best=1, per=1, max_bytes=count),
    ],
    ids=["per", "last", "max_bytes", "all"],
)
def test_keep_does_the_same_work_for_50_clips_and_for_800(keep_for, has_states):
    def work(count):
        budget = Budget(keep_for(count), [held(n, has_states) for n in range(count)])
        budget.add(held(count, has_states))
        new = held(count + 1, has_states)
        return lines_run(budget.turns_down, new) + lines_run(budget.add, new)

    assert work(800) <= 1.2 * work(50)


def test_clips_that_another_process_drew_are_all_found():
    clips = [held(number, has_states=True) for number in range(100)]
    budget = Budget(Keep(max_bytes=200), clips)
    for clip in clips:
        clip.states.bytes = 2
    new = held(100, has_states=True)
    assert budget.add(new) == clips[:1]
    new.states.bytes = 4
    assert budget.review(is_last=True) == clips[1:2]


def test_clips_with_one_filename_each_try_one_name(tmp_path, monkeypatch):
    looks, exists = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: looks.append(path) or exists(path))
    counts = []
    with Recorder(tmp_path, format="gif", video_length=1, filename="clip") as recorder:
        for _ in range(12):
            looks.clear()
            recorder.add(np.full((8, 8, 3), 9, np.uint8)), recorder.flush()
            counts.append(len(looks))
    assert counts[-1] == counts[3] > 0
    assert (tmp_path / "clip_12.gif").exists()
