"""Opening the clips that take pictures as they go by: for a trigger or `start`, or all the time."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.steps.step import Batch, Pictures, Reset, RestartMasks, Shown
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.row import Episode, Row
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.scheduler import OpenClip, Scheduler
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.triggers import Progress, StartRequest, Trigger
from torchrec_video.timeline.values import ValueReader


class Shot(NamedTuple):
    """A frame of the envs' present pictures."""

    pictures: Pictures
    values: Callable[[ValueReader], FrameValues]  # to call once the host has read its row


@dataclasses.dataclass(eq=False)
class Lane:
    """What decides one env's next clip. A grid has one, which follows its first env."""

    place: int
    env: int | None
    start: StartRequest | None  # the newest request that it has served
    episode: Episode = dataclasses.field(default_factory=Episode)
    previous: OpenClip | None = None  # its newest clip, unless a cut ended that
    asked: int | None = None  # the last episode that the trigger was asked about
    triggered: bool = False  # the trigger said yes, and the clip has yet to open
    info: StepInfo | None = None  # of its newest step
    has_reset_picture: bool = False
    reset_adds_frame: bool = False


class LiveClips:
    """It waits for the device only if episodes open or end the clips."""

    def __init__(
        self,
        settings: Settings,
        batch: Batch,
        progress: Progress,
        composer: Composer,
        rows: Rows,
        linger_steps: int,
        problems: Problems,
    ) -> None:
        self._schedule = schedule = settings.schedule
        self._progress, self._composer = progress, composer
        self._rows, self._problems = rows, problems
        self.scheduler = Scheduler(
            schedule.skip, self._write, composer.close, in_order_of_envs=True
        )
        served = progress.start if progress.start.served else None
        followed = () if schedule.only_events else batch.envs if schedule.per_episode else [None]
        self._lanes = [Lane(place, env, served) for place, env in enumerate(followed)]
        self.has_lanes = bool(self._lanes)
        self.reader: ValueReader | None = None
        if settings.has_values and self._lanes:
            everyone = range(len(batch.envs))
            self.reader = ValueReader(settings, composer.needs, batch, everyone, linger_steps)
        self.pictures: Pictures | None = None  # the newest, from a step or a reset
        self.wanting_reset_frame: list[Lane] = []
        self.has_unread_ends = False
        self._last: Shot | None = None  # the newest step's, which an early end may still need
        self._step_has_captions = False
        self._step_values: FrameValues = {}
        self._answer: tuple[int, bool] | None = None  # the step trigger's, if it was asked early
        self._served: StartRequest | None = (
            None  # a request that every lane is known to have served
        )
        self._idle_step = -1  # nothing was read of it, so a request waits for the next
        self._follow()

    @property
    def is_recording(self) -> bool:
        return self._progress.enabled and (self._schedule.continuous or bool(self.scheduler.clips))

    @property
    def may_need_render(self) -> bool:
        return bool(self._last and self._last.pictures.is_rendered and self._skipped_newest())

    @property
    def has_request(self) -> bool:
        """Whether a call of `start` has yet to open one of these clips."""
        start = self._progress.start
        if start is self._served or self._schedule.has_history:
            return False
        if any(lane.start is not start for lane in self._lanes):
            return True
        self._served = start
        return False

    def can_skip(self, step: int) -> bool:
        """Whether this step will be in no clip. This asks the step trigger."""
        if self.scheduler.clips or self.wanting_reset_frame or self._is_triggered(step):
            return False
        return step == self._idle_step or not self.has_request

    def will_idle(self) -> bool:
        """Say whether the coming step will be in no clip. This asks the step trigger."""
        is_on = self._progress.enabled and not self._schedule.continuous
        if not (is_on and self.can_skip(self._progress.steps)):
            return False
        self._idle_step = self._progress.steps
        return True

    def skipped(self, newest: Row) -> None:
        """Catch up with steps that went into blocks, of which this is the `newest`."""
        self._follow()
        for lane in self._lanes:
            lane.has_reset_picture = lane.reset_adds_frame = False
            lane.info = newest.info
        self._step_has_captions, self._last = bool(newest.captions), None
        if self._schedule.follows_episodes:
            self._restart(is_pictured=True, adds_frame=False)

    def before_step(self, may_keep_pictures: bool) -> None:
        self.wanting_reset_frame = wanting = self._wanting_reset_frame()
        if self.pictures and (wanting or (may_keep_pictures and self.is_recording)):
            self.pictures.hold(self._places(wanting) if wanting else ())

    def add_reset_frame(self, step: Row | None) -> None:
        """A reset's pictures become a frame once a step follows."""
        lanes, self.wanting_reset_frame = self.wanting_reset_frame, []
        if not (lanes and self.pictures and self._progress.enabled):
            return
        if self._schedule.per_episode and step is not None:
            step.unpack()
            lanes = [lane for lane in lanes if step.moved is None or step.moved[lane.place]]
        clips = [clip for lane in lanes if (clip := self._clip_of(lane, lane.episode, False))]
        is_new = any(not clip.seen for clip in clips[:1])
        # An env that reset itself got its caption with its picture.
        has_captions = self._rows.newest.kind == "automatic reset" and self._step_has_captions
        captions = self._composer.inputs.captions(only_entries=has_captions)

        def values(reader: ValueReader) -> FrameValues:
            if is_new:
                reader.clear_outcomes()  # they belong to the clip before
            return reader.frame(captions)

        self.scheduler.offer(clips, Shot(self.pictures, values))
        self.scheduler.close_finished(None, None)

    def step(self, row: Row, shown: Shown, masks: RestartMasks) -> None:
        self.pictures = shown.pictures
        if not self._lanes:
            return
        schedule, scheduler, enabled = self._schedule, self.scheduler, self._progress.enabled
        triggered = enabled and self._is_triggered(row.step)
        self._answer = None
        clips = []
        for lane, before in zip(self._lanes, self._follow(), strict=True):
            if schedule.per_episode and lane.episode.length <= before.length:
                continue  # this env took no step
            lane.has_reset_picture = lane.reset_adds_frame = False
            if enabled:
                is_hidden = schedule.per_episode and shown.first_pictures and lane.episode.outcome
                is_hidden = is_hidden and (row.first is None or row.first[lane.place])
                clip = self._clip_of(lane, before, triggered and not is_hidden)
                clips += [clip] if clip else []
            elif clip := scheduler.clips.get(lane.place):
                clip.skipped_newest = False
                clip.complete &= not (schedule.ends_with_episode and clip.seen > 0)
            lane.triggered, lane.info = False, row.info
            if clip:
                clip.info = row.info
        if enabled and schedule.opens_at_full_reset:
            self._pass_request_to_whole_clips()
        self._step_has_captions, self._last = bool(row.captions), None
        if scheduler.clips:
            captions = self._composer.inputs.captions() if clips and not row.captions else {}
            self._last = Shot(
                shown.pictures, lambda reader: reader.captioned(self._step_values, captions)
            )
            if row.info:
                row.info.hold()
            scheduler.offer(clips, self._last)
            scheduler.close_finished(self._episode_of, self._last)
        if masks.first is not None and schedule.follows_episodes:
            self._restart(is_pictured=True, adds_frame=False)

    def read(self, row: Row) -> None:
        assert self.reader is not None
        self.reader.take(row, row.columns)
        self._step_values = self.reader.frame() if row.kind == "step" else self._step_values

    def close_ended(self, can_render: bool) -> None:
        """Close the clips of the episodes that have ended since their last step."""
        if self.has_unread_ends:
            last = self._last if can_render or not self.may_need_render else None
            self._follow()
            self.scheduler.close_finished(self._episode_of, last)

    def before_reset(self, mask: Column | None, can_render: bool) -> None:
        self.close_ended(can_render)
        if can_render and self._last and self._skipped_newest() and mask is not None:
            # Other envs can still end on the last step, and a grid then shows these too.
            shown = [] if self._schedule.per_episode else np.flatnonzero(mask.tolist()).tolist()
            self._last.pictures.hold(shown)

    def reset(self, reset: Reset, is_full: bool) -> None:
        self.pictures = reset.pictures or self.pictures
        if reset.automatic:  # the lanes know these ends already
            is_due = any(lane.episode.outcome for lane in self._lanes)
        else:
            is_due = is_full or self._schedule.follows_episodes
        if is_due:
            self._follow()
            self._restart(reset.pictures is not None, is_full)
            if reset.pictures and self._wanting_reset_frame():
                reset.pictures.hold(())

    def cut(self) -> None:
        self.close_ended(can_render=False)
        self.scheduler.cut()
        for lane in self._lanes:
            lane.previous = None

    def resume(self) -> None:
        """A checkpoint has renumbered the episodes."""
        self._follow()
        self._restart(is_pictured=False, adds_frame=False)

    def _follow(self) -> list[Episode]:
        """Give the lanes their newest episodes, and return those that they had."""
        self.has_unread_ends = False
        before = [lane.episode for lane in self._lanes]
        if self._schedule.follows_episodes:
            self._rows.catch_up()
            for lane in self._lanes:
                lane.episode = self._rows.episodes.of(lane.place)
            if self.scheduler.clips:
                self.scheduler.close_left_behind(self._episode_of, None)
        return before

    def _episode_of(self, place: int) -> Episode:
        return self._lanes[place].episode

    def _restart(self, is_pictured: bool, adds_frame: bool) -> None:
        """Some envs were reset: those whose episode has had no step."""
        for lane in (lane for lane in self._lanes if not lane.episode.length):
            if lane.asked != lane.episode.number:
                lane.asked = lane.episode.number
                known = self._progress.answers.pop(lane.asked, None)
                ask = self._schedule.episode_trigger
                lane.triggered = self._ask(ask, lane.asked) if known is None else known
            lane.triggered |= adds_frame and self._schedule.opens_at_full_reset
            lane.has_reset_picture |= is_pictured
            lane.reset_adds_frame |= adds_frame

    def _wanting_reset_frame(self) -> list[Lane]:
        schedule, clips = self._schedule, self.scheduler.clips
        return [
            lane
            for lane in self._lanes
            if lane.has_reset_picture
            and self._progress.enabled
            and (
                lane.triggered
                or (lane.start is not self._progress.start and not schedule.has_history)
                or (schedule.continuous and schedule.per_episode)
                or (lane.reset_adds_frame and (schedule.continuous or lane.place in clips))
            )
        ]

    def _clip_of(self, lane: Lane, before: Episode, is_triggered: bool) -> OpenClip | None:
        """The clip that gets the lane's next frame, which may open it."""
        schedule, start, previous = self._schedule, self._progress.start, lane.previous
        is_started = lane.start is not start and not (schedule.has_history or self._is_evaluating())
        is_started &= self._progress.steps != self._idle_step
        is_asked_for = is_triggered or lane.triggered or is_started
        if not is_asked_for and (lane.place in self.scheduler.clips or not schedule.continuous):
            return self.scheduler.clips.get(lane.place)
        request = start if is_started else StartRequest(None)
        # An end that comes with this frame is still news to the clip.
        episode = lane.episode if before.outcome else lane.episode._replace(outcome=0)
        clip = OpenClip(
            lane.place,
            lane.env,
            episode if schedule.follows_episodes else None,
            ends_with_episode=schedule.per_episode
            or (schedule.ends_with_episode and not request.length),
            span=self.scheduler.span_of(request.length or schedule.video_length or request.limit),
            suffix=request.suffix,
            is_requested=is_started,
            stays_whole=schedule.opens_at_full_reset and lane.triggered,
            is_endless=schedule.continuous and not (request.length or schedule.per_episode),
            info=lane.info,
        )
        is_same_episode = previous and (
            not previous.episode or previous.episode.number == episode.number
        )
        if not is_asked_for and previous and previous.seen >= previous.span and is_same_episode:
            clip.seen = 1 - schedule.skip  # `skip` keeps counting across the cuts of `video_length`
        self.scheduler.open(lane.place, clip)
        lane.previous, lane.triggered = clip, False
        if is_started:
            lane.start, start.served = start, True
        return clip

    def _is_evaluating(self) -> bool:
        """Whether episode_trigger="reset" has a clip open, or is about to open one."""
        if not self._schedule.opens_at_full_reset:
            return False
        is_open = any(clip.stays_whole for clip in self.scheduler.clips.values())
        return is_open or any(lane.triggered for lane in self._lanes)

    def _pass_request_to_whole_clips(self) -> None:
        """They answer it, so that an evaluation keeps its one clip for each episode."""
        start = self._progress.start
        whole = [clip for clip in self.scheduler.clips.values() if clip.stays_whole]
        if whole and self.has_request:
            for clip in whole:
                clip.is_requested, clip.suffix = True, start.suffix or clip.suffix
            for lane in self._lanes:
                lane.start = start
            start.served = True

    def _write(self, clips: list[OpenClip], shot: Shot) -> None:
        try:
            views, reader = shot.pictures.fetch(self._places(clips)), self.reader
            self._composer.write(
                clips,
                shot.pictures.sources,
                views,
                self._progress.steps,
                lambda: shot.values(reader) if reader else {},
            )
        except Exception as error:  # raised once the rest of the step is recorded
            self._problems.add(error)

    def _is_triggered(self, step: int) -> bool:
        if self._answer is None or self._answer[0] != step:
            self._answer = step, self._ask(self._schedule.step_trigger, step)
        return self._answer[1]

    def _ask(self, trigger: Trigger | None, number: int) -> bool:
        try:
            return trigger is not None and bool(trigger(number))
        except Exception as error:
            self._problems.add(error)
            return False

    def _skipped_newest(self) -> bool:
        return any(
            clip.skipped_newest and clip.ends_with_episode for clip in self.scheduler.clips.values()
        )

    def _places(self, owners: Sequence[Lane | OpenClip]) -> list[int] | None:
        return [owner.place for owner in owners] if self._schedule.per_episode else None
