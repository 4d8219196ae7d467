"""Opening the clips that take pictures as they go by: for a trigger or `start`, or all the time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.steps.step import Batch, Pictures, Reset, RestartMasks, Shown
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.row import Captions, Episode, Row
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
    previous: OpenClip | None = None  # its newest clip, unless a cut has ended that
    asked: int | None = None  # the last episode that the trigger was asked about
    triggered: bool = False  # the trigger said yes, and the clip has yet to open
    info: StepInfo | None = None  # of its newest step
    has_reset_picture: bool = False  # its env shows a reset's picture, and no step has followed
    reset_adds_frame: bool = False  # that reset was full, so an open clip shows it too


class LiveClips:
    """Opens clips as the steps are written, and gives them their frames.

    It waits for the device only if episodes open or end the clips.
    """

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
        self._progress = progress
        self._composer = composer
        self._rows = rows
        self._problems = problems
        self.scheduler = Scheduler(
            schedule.skip, self._write, composer.close, in_order_of_envs=True
        )
        served = progress.start if progress.start.served else None
        self._lanes: list[Lane]
        if schedule.only_events:
            self._lanes = []
        elif schedule.per_episode:
            self._lanes = [Lane(place, env, served) for place, env in enumerate(batch.envs)]
        else:
            self._lanes = [Lane(0, None, served)]
        self.has_lanes = bool(self._lanes)
        self.reader: ValueReader | None = None
        if settings.has_values and self._lanes:
            everyone = range(len(batch.envs))
            self.reader = ValueReader(settings, composer.needs, batch, everyone, linger_steps)
        self.pictures: Pictures | None = None  # the newest, from a step or a reset
        self.wanting_reset_frame: list[Lane] = []
        self.has_unread_ends = False
        self._last_shot: Shot | None = None  # the newest step's, which an early end may still need
        self._step_has_captions = False
        self._step_values: FrameValues = {}
        # A step, and what the step trigger said of it, so that it is asked only once.
        self._answer: tuple[int, bool] | None = None
        self._served: StartRequest | None = None  # every lane is known to have served it
        # The step that `will_idle` promised. Nothing is read of it, so a request has to wait.
        self._idle_step: int | None = None
        self._update_episodes()

    @property
    def is_recording(self) -> bool:
        return self._progress.enabled and (self._schedule.continuous or bool(self.scheduler.clips))

    @property
    def may_need_render(self) -> bool:
        """Whether a clip has skipped a frame that must be rendered if it proves the last."""
        return bool(
            self._last_shot and self._last_shot.pictures.is_rendered and self._skipped_newest()
        )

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
        """Say whether this step will be in no clip. This asks the step trigger."""
        if self.scheduler.clips or self.wanting_reset_frame or self._is_triggered(step):
            return False
        return step == self._idle_step or not self.has_request

    def will_idle(self) -> bool:
        """Say whether no clip will need the coming step, and keep to that.

        This asks the step trigger.
        """
        is_on = self._progress.enabled and not self._schedule.continuous
        # The step after a clip brings the policy's values for its last frame.
        if self._last_shot or not (is_on and self.can_skip(self._progress.steps)):
            return False
        self._idle_step = self._progress.steps
        return True

    def skipped(self, newest: Row) -> None:
        """Catch up with steps that went into blocks, of which this is the `newest`."""
        self._update_episodes()
        for lane in self._lanes:
            lane.has_reset_picture = lane.reset_adds_frame = False
            lane.info = newest.info
        self._step_has_captions = bool(newest.captions)
        self._last_shot = None
        if self._schedule.follows_episodes:
            self._restart(is_pictured=True, adds_frame=False)

    def before_step(self, may_keep_pictures: bool) -> None:
        """Hold the present pictures if they may become a frame: a reset's, or a repeated one."""
        self.wanting_reset_frame = wanting = self._wanting_reset_frame()
        if not self.pictures:
            return
        if wanting:
            self.pictures.hold(self._places(wanting))
        elif may_keep_pictures and self.is_recording:
            self.pictures.hold(())

    def add_reset_frame(self, step: Row | None) -> None:
        """Make a frame of a reset's pictures, which happens only once a `step` follows."""
        lanes = self.wanting_reset_frame
        self.wanting_reset_frame = []
        if not (lanes and self.pictures and self._progress.enabled):
            return
        if self._schedule.per_episode and step is not None:
            step.unpack()
            lanes = [lane for lane in lanes if step.moved is None or step.moved[lane.place]]
        clips = []
        for lane in lanes:
            if clip := self._clip_of(lane, lane.episode, is_triggered=False):
                clips.append(clip)
        is_new = bool(clips) and clips[0].seen == 0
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
        """Open the clips that this step triggers, give each its frame, and close finished ones."""
        self.pictures = shown.pictures
        if not self._lanes:
            return
        schedule = self._schedule
        scheduler = self.scheduler
        enabled = self._progress.enabled
        triggered = enabled and self._is_triggered(row.step)
        self._answer = None
        clips = []
        for lane, before in zip(self._lanes, self._update_episodes(), strict=True):
            if schedule.per_episode and lane.episode.length <= before.length:
                continue  # this env took no step
            lane.has_reset_picture = lane.reset_adds_frame = False
            if enabled:
                # An env that ends and restarts within the step hides its episode's last picture.
                is_hidden = False
                if schedule.per_episode and shown.first_pictures and lane.episode.outcome:
                    is_hidden = row.first is None or bool(row.first[lane.place])
                clip = self._clip_of(lane, before, triggered and not is_hidden)
                if clip:
                    clips.append(clip)
            elif clip := scheduler.clips.get(lane.place):  # a pause leaves out this frame
                clip.skipped_newest = False
                if schedule.ends_with_episode and clip.seen > 0:
                    clip.complete = False
            lane.triggered = False
            lane.info = row.info
            if clip:
                clip.info = row.info
        if enabled and schedule.opens_at_full_reset:
            self._pass_request_to_whole_clips()
        self._step_has_captions = bool(row.captions)
        self._last_shot = None
        if scheduler.clips:
            captions: Captions = {}
            if clips and not row.captions:
                captions = self._composer.inputs.captions()
            self._last_shot = Shot(
                shown.pictures, lambda reader: reader.captioned(self._step_values, captions)
            )
            if row.info:
                row.info.hold()
            scheduler.offer(clips, self._last_shot)
            scheduler.close_finished(self._episode_of, self._last_shot)
        if masks.first is not None and schedule.follows_episodes:
            self._restart(is_pictured=True, adds_frame=False)

    def read(self, row: Row) -> None:
        """Take a row that the host has read into the frames' values."""
        assert self.reader is not None
        self.reader.take(row, row.columns)
        if row.kind == "step":
            self._step_values = self.reader.frame()

    def close_ended(self, can_render: bool) -> None:
        """Close the clips of the episodes that have ended since their last step."""
        if self.has_unread_ends:
            last = self._last_shot
            if not can_render and self.may_need_render:
                last = None
            self._update_episodes()
            self.scheduler.close_finished(self._episode_of, last)

    def before_reset(self, mask: Column | None, can_render: bool) -> None:
        """Close the clips of ended episodes, and hold the pictures that others may still need."""
        self.close_ended(can_render)
        if can_render and self._last_shot and self._skipped_newest() and mask is not None:
            # Other envs can still end on the last step, and a grid then shows these too.
            shown = [] if self._schedule.per_episode else np.flatnonzero(mask.tolist()).tolist()
            self._last_shot.pictures.hold(shown)

    def reset(self, reset: Reset, is_full: bool) -> None:
        """Take in a reset's pictures, and ask the episode trigger about the new episodes."""
        self.pictures = reset.pictures or self.pictures
        if reset.automatic:  # the lanes know these ends already
            is_due = any(lane.episode.outcome for lane in self._lanes)
        else:
            is_due = is_full or self._schedule.follows_episodes
        if is_due:
            self._update_episodes()
            self._restart(reset.pictures is not None, is_full)
            if reset.pictures and self._wanting_reset_frame():
                reset.pictures.hold(())

    def cut(self) -> None:
        """Close every clip now, without rendering."""
        self.close_ended(can_render=False)
        self.scheduler.cut()
        for lane in self._lanes:
            lane.previous = None

    def resume(self) -> None:
        """Take up the episodes' new numbers, after a checkpoint was loaded."""
        self._update_episodes()
        self._restart(is_pictured=False, adds_frame=False)

    def _update_episodes(self) -> list[Episode]:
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
        """Begin an episode in each lane whose env was reset, and so has had no step."""
        for lane in self._lanes:
            if lane.episode.length:
                continue
            if lane.asked != lane.episode.number:
                lane.asked = lane.episode.number
                answer = self._progress.answers.pop(lane.asked, None)
                if answer is None:
                    answer = self._ask(self._schedule.episode_trigger, lane.asked)
                lane.triggered = answer
            if is_pictured:
                lane.has_reset_picture = True
            if adds_frame:
                lane.reset_adds_frame = True
                if self._schedule.opens_at_full_reset:
                    lane.triggered = True

    def _wanting_reset_frame(self) -> list[Lane]:
        """Return the lanes whose reset's picture opens a clip, or goes into an open one."""
        if not self._progress.enabled:
            return []
        schedule = self._schedule
        wanting = []
        for lane in self._lanes:
            if not lane.has_reset_picture:
                continue
            is_requested = lane.start is not self._progress.start and not schedule.has_history
            records_every_episode = schedule.continuous and schedule.per_episode
            opens_clip = lane.triggered or is_requested or records_every_episode
            is_recording = schedule.continuous or lane.place in self.scheduler.clips
            if opens_clip or (lane.reset_adds_frame and is_recording):
                wanting.append(lane)
        return wanting

    def _clip_of(self, lane: Lane, before: Episode, is_triggered: bool) -> OpenClip | None:
        """Return the clip that gets the lane's next frame, and open it first if one is due.

        `before` is the lane's episode as it was before that frame.
        """
        schedule = self._schedule
        start = self._progress.start
        is_started = (
            lane.start is not start
            and not schedule.has_history
            and not self._is_evaluating()
            and self._progress.steps != self._idle_step
        )
        is_asked_for = is_triggered or lane.triggered or is_started
        if not is_asked_for and (lane.place in self.scheduler.clips or not schedule.continuous):
            return self.scheduler.clips.get(lane.place)
        request = start if is_started else StartRequest(None)
        episode = lane.episode
        if not before.outcome:  # an end that comes with this frame is still news to the clip
            episode = episode._replace(outcome=0)
        ends_with_episode = schedule.per_episode or (
            schedule.ends_with_episode and not request.length
        )
        clip = OpenClip(
            lane.place,
            lane.env,
            episode if schedule.follows_episodes else None,
            ends_with_episode,
            span=self.scheduler.span_of(request.length or schedule.video_length or request.limit),
            most_frames=math.inf if is_started else schedule.most_frames,
            suffix=request.suffix,
            is_requested=is_started,
            stays_whole=schedule.opens_at_full_reset and lane.triggered,
            is_endless=schedule.continuous and not (request.length or schedule.per_episode),
            info=lane.info,
        )
        previous = lane.previous
        if not is_asked_for and previous and previous.seen >= previous.span:
            is_same_episode = not previous.episode or previous.episode.number == episode.number
            if is_same_episode:  # `skip` keeps counting across the cuts of `video_length`
                clip.seen = 1 - schedule.skip
        self.scheduler.open(lane.place, clip)
        # Each pair is one assignment, so that an interrupt cannot come between its halves.
        lane.previous, lane.triggered = clip, False
        if is_started:
            lane.start, start.served = start, True
        return clip

    def _is_evaluating(self) -> bool:
        """Say whether episode_trigger="reset" has a clip open, or is about to open one."""
        if not self._schedule.opens_at_full_reset:
            return False
        is_open = any(clip.stays_whole for clip in self.scheduler.clips.values())
        return is_open or any(lane.triggered for lane in self._lanes)

    def _pass_request_to_whole_clips(self) -> None:
        """Let the clips that a full reset opened answer a call of `start`.

        That way an evaluation keeps its one clip for each episode.
        """
        start = self._progress.start
        whole = [clip for clip in self.scheduler.clips.values() if clip.stays_whole]
        if whole and self.has_request:
            for clip in whole:
                clip.is_requested = True
                clip.suffix = start.suffix or clip.suffix
            for lane in self._lanes:
                lane.start = start
            start.served = True

    def _write(self, clips: list[OpenClip], shot: Shot) -> None:
        reader = self.reader
        try:
            views = shot.pictures.fetch(self._places(clips))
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
        """Return the step trigger's answer, which is asked for only once for each step."""
        if self._answer is None or self._answer[0] != step:
            self._answer = step, self._ask(self._schedule.step_trigger, step)
        return self._answer[1]

    def _ask(self, trigger: Trigger | None, number: int) -> bool:
        """Return the trigger's answer. If it raises, that is reported and counts as no."""
        try:
            return trigger is not None and bool(trigger(number))
        except Exception as error:
            self._problems.add(error)
            return False

    def _skipped_newest(self) -> bool:
        """Say whether a clip has skipped a frame that may prove its episode's last."""
        return any(
            clip.skipped_newest and clip.ends_with_episode for clip in self.scheduler.clips.values()
        )

    def _places(self, owners: Sequence[Lane | OpenClip]) -> list[int] | None:
        """Return the envs whose pictures these need. For a grid that is `None`, which is all."""
        return [owner.place for owner in owners] if self._schedule.per_episode else None
