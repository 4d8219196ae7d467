"""The recorders that `run` uses."""

import os
import time
from collections.abc import Callable
from typing import Any

from torchrec_video import Keep, Recorder, Replay
from torchrec_video.launch.nan import FirstNan
from torchrec_video.timeline.events import ClockedEvent, When


def recorders(env: object) -> list[Recorder]:
    """Return the recorders for an env that has MuJoCo's states."""
    gap = growing_gap(30, 600)

    def event(when: When, name: str) -> ClockedEvent:
        return ClockedEvent(
            when, before=100, after=0, limit=1, per=1, name=name, seconds_to_wait=gap
        )

    events = Recorder(
        os.environ["TORCHREC_VIDEO_TO"],
        "events",
        render=Replay.mujoco(size=(360, 480)),
        event_trigger=[event("terms/termination", "ended"), event(FirstNan(), "nan")],
        data=["action", "terms"],
        keep=budget(),
    )
    return [events, grid(render=Replay.mujoco(size=(240, 320)))]


def grid(**pictures: Any) -> Recorder:
    """Return a recorder of four envs, whose options for the `pictures` depend on the env."""
    gap, due = growing_gap(300, 1800), 0.0

    def is_due(step: int) -> bool:
        nonlocal due
        if time.monotonic() < due:
            return False
        due = time.monotonic() + gap()
        return True

    return Recorder(
        os.environ["TORCHREC_VIDEO_TO"],
        "grid",
        envs=4,
        step_trigger=is_due,
        video_length=200,
        data=["action", "terms"],
        keep=budget(),
        **pictures,
    )


def growing_gap(least: float, most: float) -> Callable[[], float]:
    """Return a function for the seconds until the next clip: a quarter of the run so far.

    The gaps go by the clock, so that drawing keeps up at any speed.
    """
    began = time.monotonic()
    return lambda: min(max(least, (time.monotonic() - began) / 4), most)


def budget() -> Keep:
    return Keep(max_bytes=10**9 // int(os.environ.get("WORLD_SIZE", 1)), resume=True)
