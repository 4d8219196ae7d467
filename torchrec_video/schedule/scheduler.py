"""Which frames belong to which clip. Plain Python that returns commands: no tensors, no I/O."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchrec_video.schedule.episodes import EpisodeSummary
from torchrec_video.schedule.info import StepInfo
from torchrec_video.schedule.triggers import Schedule, Trigger
from torchrec_video.step import TERMINATED, TRUNCATED


@dataclass(eq=False)
class StartRequest:
    """One call of `start`. Each `EnvClipState` opens one clip for it."""

    suffix: str | None
    length: int | None = None
    limit: float = math.inf  # on its frames, if the schedule's rules end it
    served: bool = False


@dataclass
class Progress:
    """What outlasts an env: the counters that a checkpoint holds, and the user's switches."""

    steps: int = 0
    episodes: list[int] = field(default_factory=list)
    enabled: bool = True
    events: int = 0
    events_missed: int = 0
    answers: dict[int, bool] = field(default_factory=dict)  # of the episode trigger, asked early
    start: StartRequest = field(default_factory=lambda: StartRequest(None, served=True))


@dataclass(eq=False)
class OpenClip:
    """A clip that is being recorded. With `per_camera` it becomes a file for each camera."""

    row: int
    env: int | None  # `None` for a grid
    step: int
    suffix: str | None
    episode: EpisodeSummary | None
    frames: int = 0
    complete: bool = True
    length: int | None = None  # from `start`, in place of the schedule's rules
    info: StepInfo | None = None  # of its last step
    limit: float = math.inf
    is_requested: bool = False
    has_final_step: bool = False  # `step=` has been applied
    event: str | None = None
    event_frame: int | None = None

    def fields(self) -> dict[str, Any]:
        """Its part of a `Clip`."""
        fields: dict[str, Any] = {"step": self.step, "env": self.env, "complete": self.complete}
        fields |= {"event": self.event, "event_frame": self.event_frame}
        if self.episode is None:
            return fields
        return fields | {
            "episode": self.episode.number,
            "episode_return": self.episode.total,
            "episode_length": self.episode.length,
            "terminated": bool(self.episode.outcome & TERMINATED),
            "truncated": bool(self.episode.outcome & TRUNCATED),
        }


class Write(NamedTuple):
    """Add a frame to a grid, or to each of some envs' clips. A clip's first frame opens it."""

    clips: list[OpenClip]


class Close(NamedTuple):
    """End a clip."""

    clip: OpenClip


Command = Write | Close | Exception  # an exception is a trigger's, to raise after the step


@dataclass(eq=False)
class EnvClipState:
    """What decides one env's next clip. A grid has one, which follows its first env."""

    row: int
    env: int | None
    start: StartRequest | None  # the newest request that it has served
    episode: EpisodeSummary = field(default_factory=EpisodeSummary)
    clip: OpenClip | None = None
    asked: int | None = None  # the last episode that the trigger was asked about
    triggered: bool = False  # the trigger said yes, and the clip has yet to open
    has_reset_picture: bool = False
    reset_adds_frame: bool = False
    info: StepInfo | None = None  # of the newest step
    seen: int = 0  # frames since the clip opened, skipped ones too
    skipped_newest: bool = False  # so that frame is still needed if it proves the episode's last


class ClipScheduler:
    """Applies the rules for clips. `episodes` has a summary for each of `states`."""

    def __init__(self, schedule: Schedule, envs: Sequence[int], progress: Progress) -> None:
        self._schedule = schedule
        self._progress = progress
        self._commands: list[Command] = []
        served = progress.start if progress.start.served else None
        followed = envs if schedule.per_episode else [None]
        self.states = [EnvClipState(row, env, served) for row, env in enumerate(followed)]

    @property
    def is_recording(self) -> bool:
        has_clip = self._schedule.continuous or any(state.clip for state in self.states)
        return self._progress.enabled and has_clip

    def restart(
        self, episodes: Sequence[EpisodeSummary], pictured: bool, adds_frame: bool
    ) -> list[Command]:
        """Some envs were reset: those whose episode has had no step."""
        for state, episode in zip(self.states, episodes, strict=True):
            if not episode.length:
                self._follow(state, episode)
                self._ask_episode_trigger(state)
                state.has_reset_picture |= pictured
                state.reset_adds_frame |= adds_frame
        return self._take_commands()

    def resume(self, episodes: Sequence[EpisodeSummary]) -> list[Command]:
        """A checkpoint has renumbered the episodes."""
        for state, episode in zip(self.states, episodes, strict=True):
            state.episode = state.episode._replace(number=episode.number)
            if not episode.length:
                self._ask_episode_trigger(state)
        return self._take_commands()

    def wanting_reset_frame(self) -> list[EnvClipState]:
        """Those whose reset picture becomes a frame if a step follows."""
        schedule = self._schedule
        return [
            state
            for state in self.states
            if state.has_reset_picture
            and self._progress.enabled
            and (
                state.triggered
                or (state.start is not self._progress.start and not schedule.has_history)
                or (schedule.continuous and schedule.per_episode)
                or (state.reset_adds_frame and (schedule.continuous or state.clip))
            )
        ]

    def reset_frame(self, states: Sequence[EnvClipState]) -> list[Command]:
        """A step follows the reset of these envs."""
        self._write([state for state in states if self._offer(state, False)])
        self._close_full_clips()
        return self._take_commands()

    def step(
        self, episodes: Sequence[EpisodeSummary], hides_ends: bool, info: StepInfo | None
    ) -> list[Command]:
        schedule, enabled = self._schedule, self._progress.enabled
        triggered = enabled and self._ask(schedule.step_trigger, self._progress.steps)
        keeping, ended = [], []
        for state, episode in zip(self.states, episodes, strict=True):
            before = state.episode
            ended += [state] if self._follow(state, episode) else []
            if schedule.per_episode and episode.length <= before.length:
                continue  # this env took no step
            state.has_reset_picture = state.reset_adds_frame = False
            is_hidden = schedule.per_episode and hides_ends and episode.outcome
            if not enabled:
                state.triggered = state.skipped_newest = False
                if state.clip and schedule.ends_with_episode:
                    state.clip.complete = False
            elif self._offer(state, triggered and not is_hidden):
                keeping.append(state)
            state.info = info
        self._write(keeping)
        self._end_episodes(ended)
        self._close_full_clips()
        self._progress.steps += 1
        return self._take_commands()

    def end(self, episodes: Sequence[EpisodeSummary]) -> list[Command]:
        """Episodes may have ended since the last step."""
        pairs = zip(self.states, episodes, strict=True)
        self._end_episodes([state for state, episode in pairs if self._follow(state, episode)])
        return self._take_commands()

    def cut(self) -> list[Command]:
        """End every open clip, for `dump` or `close`."""
        for state in self.states:
            if state.clip:
                is_endless = self._schedule.continuous and state.clip.length is None
                state.clip.complete &= is_endless and not self._schedule.per_episode
            self._close(state)
        return self._take_commands()

    def _follow(self, state: EnvClipState, episode: EpisodeSummary) -> bool:
        """Take in an env's newest summary. Returns whether its episode has just ended."""
        before, state.episode = state.episode, episode
        if episode.number == before.number:
            return bool(episode.outcome) and not before.outcome
        if self._ends_with_episode(state):  # its end was not seen, or came before the clip
            if state.clip and state.clip.episode and before.length and not before.outcome:
                state.clip.episode = before._replace(outcome=TRUNCATED)
            self._close(state)
        return False

    def _ends_with_episode(self, state: EnvClipState) -> bool:
        has_length = state.clip is not None and state.clip.length is not None
        return self._schedule.per_episode or (self._schedule.ends_with_episode and not has_length)

    def _ask_episode_trigger(self, state: EnvClipState) -> None:
        if state.asked != state.episode.number:
            state.asked = state.episode.number
            known = self._progress.answers.pop(state.asked, None)
            ask = self._schedule.episode_trigger
            state.triggered = self._ask(ask, state.asked) if known is None else known

    def _offer(self, state: EnvClipState, triggered: bool) -> bool:
        """A frame goes by, and may open a clip. Returns whether a clip keeps it."""
        start = self._progress.start
        is_started = state.start is not start and not self._schedule.has_history
        if triggered or state.triggered or is_started:
            self._close(state)
            clip = self._open(state, start.suffix if is_started else None)
            if is_started:
                clip.length, clip.limit, clip.is_requested = start.length, start.limit, True
            state.triggered, state.start = False, start
            start.served |= is_started
        elif state.clip is None and not self._schedule.continuous:
            return False
        state.seen += 1
        state.skipped_newest = True
        return (state.seen - 1) % self._schedule.skip == 0

    def _write(self, states: Sequence[EnvClipState]) -> None:
        clips = [state.clip or self._open(state, None) for state in states]
        for state, clip in zip(states, clips, strict=True):
            clip.frames += 1
            state.skipped_newest = False
        if clips:
            self._commands.append(Write(clips))

    def _end_episodes(self, ended: Sequence[EnvClipState]) -> None:
        ended = [state for state in ended if self._ends_with_episode(state)]
        self._write([state for state in ended if state.skipped_newest])
        for state in self.states:
            clip = state.clip
            if clip and clip.episode and clip.episode.number == state.episode.number:
                clip.episode = state.episode
        for state in ended:
            self._close(state)

    def _close_full_clips(self) -> None:
        for state in self.states:
            clip = state.clip
            if clip and clip.frames >= (clip.length or self._schedule.video_length or clip.limit):
                seen = state.seen
                self._close(state)
                if self._schedule.continuous:  # `skip` keeps counting across cuts
                    state.seen = seen

    def _open(self, state: EnvClipState, suffix: str | None) -> OpenClip:
        episode = state.episode if self._schedule.follows_episodes else None
        state.clip = OpenClip(state.row, state.env, self._progress.steps, suffix, episode)
        return state.clip

    def _close(self, state: EnvClipState) -> None:
        if state.clip is not None:
            state.clip.info = state.info
            self._commands.append(Close(state.clip))
        state.clip, state.seen, state.skipped_newest = None, 0, False

    def _ask(self, trigger: Trigger | None, number: int) -> bool:
        try:
            return trigger is not None and bool(trigger(number))
        except Exception as error:
            self._commands.append(error)
            return False

    def _take_commands(self) -> list[Command]:
        commands, self._commands = self._commands, []
        return commands
