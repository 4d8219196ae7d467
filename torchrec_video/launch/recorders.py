"""The recorders of one env: the user's or the default, and which of them are awake."""

from __future__ import annotations

import os
import shlex
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from torchrec_video.deliver.destinations import as_folder
from torchrec_video.launch import default, job
from torchrec_video.launch.guard import Guard, close_all
from torchrec_video.launch.pictures import Pictures, pictures_of
from torchrec_video.launch.restart import go_on_after_restart, name_of_job
from torchrec_video.launch.role import Role
from torchrec_video.launch.script_loggers import ScriptLoggers
from torchrec_video.launch.timed_clips import OneClip, TimedClips
from torchrec_video.launch.users_recorders import users_recorders
from torchrec_video.recorder import Recorder
from torchrec_video.simulators.first_picture import FirstPicture
from torchrec_video.states.replay import Replay

_ANNOUNCED_BATCHES = 8  # a script may build a new one for each evaluation
_SECONDS_BETWEEN_LOOKS = 0.05
_open: weakref.WeakSet[Recorders] = weakref.WeakSet()


class Recorders:
    """Builds an env's recorders, and decides before each step which of them get it.

    Attributes:
        guards: Of all of them.
    """

    def __init__(self, env: Any, size: int | None, role: Role, number: int, is_late: bool) -> None:
        """Build them for the process's env of this `number`, from 1.

        Args:
            size: Of its batch, or `None` for a single env.
            is_late: Whether its episodes are under way.
        """
        self._role, self._number = role, number
        self._loggers = ScriptLoggers(role)
        self._timed: list[TimedClips] = []
        self._pictures: Pictures | None = None  # of the default
        if (own := users_recorders(env)) is None:
            self._watching = self._build_default(env, size)
        else:
            self._watching = [self._guard(recorder) for recorder in own]
        self.guards = [*self._watching, *(timed.guard for timed in self._timed)]
        recordings = [guard.recorder._recording for guard in self.guards]
        for guard in self._watching:
            guard.recorder._recording.wants_last_steps = role.is_training
            guard.recorder._recording.has_missed_steps = is_late
        self._steps_file = go_on_after_restart(recordings, number, role)
        self._loggers.follow(recordings)
        self._starts_episodes = not is_late  # its next step does, though no reset was heard
        self._has_only_evaluated = True
        self._thread = threading.get_ident()  # of its newest step
        self._looks_at = 0.0
        _open.add(self)
        if self.guards and number <= _ANNOUNCED_BATCHES:
            job.say_once(self._announcement(env, size))

    def before_step(self, is_after_reset: bool) -> list[Guard]:
        """Count a step, and return the recorders that it wakes."""
        role = self._role
        has_news = role.before_step(is_after_reset)
        woken = self._look(is_after_reset) if has_news or time.monotonic() > self._looks_at else []
        role.count_step()
        return woken

    def close(self, in_background: bool) -> None:
        _open.discard(self)
        if self._steps_file:
            self._steps_file.close()
        self._loggers.close()
        close_all(self.guards, in_background=in_background)
        self._role.close()

    def _look(self, is_after_reset: bool) -> list[Guard]:
        """Follow the env's role and the clock, and return the recorders that are woken."""
        role, woken = self._role, []
        self._thread = threading.get_ident()
        if role.has_resumed:
            for other in list(_open):
                if other is not self and other._thread == self._thread:
                    other._end_evaluation()
        if self._has_only_evaluated:
            self._hold_counts(role.is_evaluating)
        for timed in self._timed:
            if timed.before_step(role):
                self._wake(timed, is_after_reset or self._starts_episodes)
                woken.append(timed.guard)
        self._starts_episodes = False
        if self._steps_file:
            self._steps_file.save_if_due()
        is_busy = any(timed.guard.is_awake for timed in self._timed)
        self._looks_at = 0.0 if is_busy else time.monotonic() + _SECONDS_BETWEEN_LOOKS
        return woken

    def _build_default(self, env: Any, size: int | None) -> list[Guard]:
        self._pictures = pictures = pictures_of(env)
        role = self._role
        if pictures.exist:
            trigger = OneClip()
            if isinstance(pictures.render, FirstPicture) or (size or 1) == 1:
                grid = default.episodes("grid", pictures, trigger)
            else:
                grid = default.grid(pictures, trigger)
            gap = default.growing_gap(*default.GRID_GAPS)
            self._timed.append(TimedClips(self._guard(grid), trigger, gap, False))

            trigger = OneClip()
            evaluation = default.episodes("eval", pictures, trigger, role.trainings_step)
            gap = default.growing_gap(*default.EVALUATION_GAPS)
            guard = self._guard(evaluation, is_numbered=False)
            self._timed.append(TimedClips(guard, trigger, gap, True))
        if not isinstance(pictures.render, Replay):
            return [self._guard(default.counts())]
        return [self._guard(default.events(role.trainings_step if role.is_evaluating else None))]

    def _guard(self, recorder: Recorder, is_numbered: bool = True) -> Guard:
        """Send the recorder's clips to the job's places, and put it behind a guard."""
        settings = recorder._recording.settings
        folder = Path(os.environ[job.FOLDER])
        places = [folder if place == as_folder("videos") else place for place in settings.places]
        places += [] if settings.only_counts else self._loggers.places
        tag = settings.tag_with(str(self._number) if is_numbered and self._number > 1 else None)
        default.with_settings(recorder, places=tuple(places), tag=tag, job=name_of_job(os.getpid()))
        return Guard(recorder, has_options=self._pictures is None)

    def _wake(self, timed: TimedClips, is_after_reset: bool) -> None:
        (watching,) = self._watching
        episode = watching.call(watching.recorder._recording.first_envs_episode)
        is_late = not is_after_reset or (episode is not None and episode.length > 0)
        timed.wake(self._role.steps, episode.number if episode else 0, is_late)

    def _hold_counts(self, is_held: bool) -> None:
        """Keep an evaluation's counts out of the folder, as they would pass for a training's."""
        self._has_only_evaluated = is_held
        for guard in self._watching:
            if (recording := guard.recorder._recording).settings.only_counts:
                recording.hold_counts(is_held)

    def _end_evaluation(self) -> None:
        """End the clip of an evaluation that stopped within its episode."""
        for timed in self._timed:
            if timed.is_for_evaluations:
                timed.sleep()

    def _announcement(self, env: Any, size: int | None) -> str:
        is_evaluating, pictures = self._role.is_evaluating, self._pictures
        guards = [*self._watching]
        guards += [x.guard for x in self._timed if x.is_for_evaluations == is_evaluating]
        settings = [guard.recorder._recording.settings for guard in guards]
        shown = [own for own in settings if not (own.only_counts and is_evaluating)] or settings
        tags = " and ".join(repr(own.tag) for own in shown)
        if size is None:
            text = f"records {type(getattr(env, 'unwrapped', env)).__name__}, one env, as {tags}"
        else:
            text = f"records {type(env).__name__}, a batch of {size:,}, as {tags}"
        if pictures and pictures.exist:
            text += f", from {pictures.description}"
        elif pictures:
            text += (
                f": its counts and episodes, but no clips, as {pictures.description}. For clips it "
                "needs a render() that gives an image, or --recorder with a Replay of your own"
            )
        folders = dict.fromkeys(
            str(x) for own in settings for x in own.places if isinstance(x, Path)
        )
        watch = f" To watch: torchrec-video serve {shlex.join(folders)}" if folders else ""
        return f"{text}.{watch}"
