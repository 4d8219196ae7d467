"""The recorders that `run` uses."""

import os
import time
from collections.abc import Callable
from typing import Any

from torchrec_video import Clip, Event, Keep, Recorder, Replay
from torchrec_video.launch.nan import FirstNan


def recorders(env: Any) -> list[Recorder]:
    ended = Event("terms/termination", before=100, after=0, limit=1, per=2000, name="ended")
    nan = Event(FirstNan(), before=100, after=0, limit=1, per=2000, name="nan")
    is_due = now_and_then(30, 600)

    def is_wanted(clip: Clip) -> bool:
        return clip.event not in ("ended", "nan") or is_due((clip.event, clip.cause))

    events = Recorder(
        os.environ["TORCHREC_VIDEO_TO"],
        "events",
        render=Replay.mujoco(size=(360, 480)),
        event_trigger=[ended, nan],
        data=["action", "terms"],
        keep=[is_wanted, budget()],
    )
    return [events, grid(render=Replay.mujoco(size=(240, 320)))]


def grid(**pictures: Any) -> Recorder:
    is_due = now_and_then(300, 1800)
    return Recorder(
        os.environ["TORCHREC_VIDEO_TO"],
        "grid",
        envs=4,
        step_trigger=lambda step: is_due("grid"),
        video_length=200,
        data=["action", "terms"],
        keep=budget(),
        **pictures,
    )


def now_and_then(least: float, most: float) -> Callable[[Any], bool]:
    """By the clock, so that drawing keeps up at any speed. The gaps grow with the run."""
    began, due = time.monotonic(), dict[Any, float]()

    def is_due(kind: Any) -> bool:
        if (now := time.monotonic()) < due.get(kind, now):
            return False
        due[kind] = now + min(max(least, (now - began) / 4), most)
        return True

    return is_due


def budget() -> Keep:
    return Keep(max_bytes=10**9 // int(os.environ.get("WORLD_SIZE", 1)), resume=True)
