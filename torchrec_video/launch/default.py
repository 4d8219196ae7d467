"""The recorders that `run` uses. `docs/run.md` has them as a table."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from torchrec_video import Keep, Recorder, Replay
from torchrec_video.handle import Handle
from torchrec_video.launch import job
from torchrec_video.launch.nan import FirstNan
from torchrec_video.launch.pictures import Pictures
from torchrec_video.recording import Recording
from torchrec_video.timeline.events import ENDED, ClockedEvent, When
from torchrec_video.timeline.triggers import Trigger

GRID_GAPS = 10, 1800  # the least and the most seconds between two clips
EVALUATION_GAPS = 0, 1800
_EVENT_GAPS = 30, 600
_MOST_STEPS_OF_AN_EPISODE = 1000
Step = Callable[[], int] | None


def events(step: Step) -> Recorder:
    """Return the recorder of the falls and NaNs of an env that has MuJoCo's states."""
    gap = growing_gap(*_EVENT_GAPS)

    def event(when: When, name: str) -> ClockedEvent:
        return ClockedEvent(
            when, before=100, after=0, limit=1, per=1, name=name, seconds_to_wait=gap
        )

    recorder = Recorder(
        "videos",
        "events",
        render=Replay.mujoco(size=(360, 480)),
        event_trigger=[event("terms/termination", ENDED), event(FirstNan(), "nan")],
        data=["action", "terms"],
        step=step,
        keep=_budget(),
    )
    return with_settings(recorder, most_requested_envs=4)


def counts() -> Recorder:
    """Return the recorder that saves the counts and the episodes of any other env, and no clip."""
    options: dict[str, Any] = {"render": _blank, "step_trigger": False, "video_length": 1}
    return with_settings(Recorder("videos", "events", keep=_budget(), **options), only_counts=True)


def grid(pictures: Pictures, trigger: Trigger) -> Recorder:
    """Return the recorder of four envs for 200 steps."""
    return _recorder("grid", pictures, envs=4, step_trigger=trigger, video_length=200)


def episodes(tag: str, pictures: Pictures, trigger: Trigger, step: Step = None) -> Recorder:
    """Return a recorder of the first env's whole episodes.

    A longer one than it shows still gets its return, as its clip stays open until it ends.
    """
    recorder = _recorder(
        tag, pictures, envs=1, per_episode=True, episode_trigger=trigger, step=step
    )
    schedule = recorder._recording.settings.schedule
    schedule = dataclasses.replace(schedule, most_frames=1 + _MOST_STEPS_OF_AN_EPISODE)
    return with_settings(recorder, schedule=schedule)


def growing_gap(least: float, most: float) -> Callable[[], float]:
    """Return a function for the seconds until the next clip: a quarter of the run so far.

    The gaps go by the clock, so that drawing keeps up at any speed.
    """
    began = time.monotonic()
    return lambda: min(max(least, (time.monotonic() - began) / 4), most)


def with_settings(recorder: Recorder, **changes: Any) -> Recorder:
    """Change settings that are no options. It works in place, as a user may hold the recorder."""
    settings = dataclasses.replace(recorder._recording.settings, **changes)
    recorder._use(Handle(Recording(settings, recorder.enabled)))
    return recorder


def _recorder(tag: str, pictures: Pictures, **options: Any) -> Recorder:
    return Recorder(
        "videos",
        tag,
        render=pictures.render,
        in_keys=pictures.in_keys,
        data=["action", "terms"],
        keep=_budget(),
        **options,
    )


def _budget() -> Keep:
    return Keep(max_bytes=10**9 // job.ranks(), resume=True)


def _blank(env: object) -> np.ndarray:
    return np.zeros((1, 1, 3), np.uint8)
