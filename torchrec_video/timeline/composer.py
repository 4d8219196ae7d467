"""The env's thread's share of a clip: describing it, and composing live pictures."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from torchrec_video._checks import whole
from torchrec_video.compose.camera import Source
from torchrec_video.compose.canvas import Picture, tile
from torchrec_video.compose.groups import CanvasGroup, Palettes, plan_groups, shown_shape
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.deliver.delivery import Ending
from torchrec_video.deliver.preparer import BACKLOG_BYTES, Preparer
from torchrec_video.encode.frame_pool import FramePool, Slot
from torchrec_video.steps.step import Batch
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.sidecar import Counted
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.threads.problems import Problems, with_note
from torchrec_video.threads.streams import Streams
from torchrec_video.timeline.episode_table import EpisodeTable
from torchrec_video.timeline.inputs import Inputs
from torchrec_video.timeline.outbox import Call, Close, Outbox, Tiled
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.scheduler import OpenClip
from torchrec_video.timeline.settings import Settings

DEFAULT_FPS = 30
_MAX_IDLE_PLANS = 4


class PlanKey(NamedTuple):
    """All that decides the layout of a frame's canvases."""

    is_grid: bool
    cells: int
    shapes: tuple[tuple[int, int, int], ...]  # each source's views, height and width


class States(NamedTuple):
    """One frame's states on their way to the host, in the place of a canvas."""

    copy: HostCopy
    nbytes: int


class Composer:
    """Describes clips as they open and close, tiles live pictures, and fills the outbox.

    It lasts for a whole recording, so that each camera's scale does. It never waits.
    """

    def __init__(
        self,
        settings: Settings,
        preparer: Preparer,
        table: EpisodeTable | None,
        problems: Problems,
        on_open: Callable[[], None],
    ) -> None:
        # During a dump, the fields that it sets on the clips that it ends.
        self.changes: dict[str, Any] | None = None
        self.awaits_dump = False  # the clips that close now wait for the next dump's changes
        self.open_clips: dict[OpenClip, PlanKey | None] = {}  # `None` if it is not tiled here
        self.outbox = Outbox(preparer)
        self.streams = Streams()
        self.needs = preparer.needs
        self._palettes = Palettes(problems.warn_once)
        self.expect_clips = on_open  # makes sure that open clips are finished at exit
        self._settings = settings
        self._preparer = preparer
        self._table = table
        self._problems = problems
        self._plans: dict[PlanKey, dict[CanvasGroup, FramePool]] = {}

    def follow(self, batch: Batch, rows: Rows) -> None:
        """Begin to work for a new timeline, which has this batch and these rows."""
        self._batch = batch
        self._rows = rows
        self.fps = self._settings.fps or (batch.fps or DEFAULT_FPS) / self._settings.schedule.skip
        self.inputs = Inputs(self._settings, self.needs, batch, self._problems)
        self.free_canvases()

    def pictures(self, sources: list[Source], views: list[Tensor]) -> list[Picture]:
        """Pair each view with the palette that turns its values into colours."""
        return self._palettes.pictures(sources, views, self._batch.bounds)

    def write(
        self,
        clips: Sequence[OpenClip],
        sources: list[Source],
        views: list[Tensor],
        steps: int,
        values: Callable[[], FrameValues],
    ) -> None:
        """Compose a grid's frame, or a stack of the clips' envs, and queue it.

        Args:
            steps: How many steps came before the frame.
            values: Gives the frame's values. It is called once the rows so far are read.
        """
        key: PlanKey | None = None
        slots: dict[Any, Any]  # a `Slot` for each `CanvasGroup`, or the `States` of the sources
        if self._settings.replay:
            size = sum(view.nbytes for view in views)
            slots = {tuple(sources): States(HostCopy(dict(enumerate(views))), size)}
        else:
            key, slots = self._compose(clips, sources, views)
        openings = []
        for clip in clips:
            if clip not in self.open_clips:
                openings.append(self.opening(clip, list(slots), steps, key))
        # An early reset or a later time limit can still put a border on the newest frame.
        awaits_policy = self.inputs.awaits_policy
        awaits_news = self.needs.outcome or awaits_policy or self._settings.saves_numbers

        def queue() -> None:
            shown = values()
            if self.outbox.waiting:
                self.outbox.make_way(clips, awaits_policy)
            frames = [Tiled(clip, slots, cell, shown) for cell, clip in enumerate(clips)]
            if awaits_news:
                self.outbox.add(openings, waiting=frames)
            else:
                self.outbox.add([*openings, *frames])

        self._rows.then(queue)

    def _compose(
        self, clips: Sequence[OpenClip], sources: list[Source], views: list[Tensor]
    ) -> tuple[PlanKey, dict[CanvasGroup, Slot]]:
        """Tile the pictures on a canvas for each group, and start sending those to the host."""
        is_grid = clips[0].env is None
        cells = len(views[0]) if is_grid else len(self._batch.envs)
        key = PlanKey(is_grid, cells, tuple(map(shown_shape, sources, views)))
        for clip in clips:
            if (old := self.open_clips.get(clip)) and old != key:
                raise _changed_size(sources, old, key)
        if key not in self._plans:
            self._plan(key, sources, views)
        pictures = self.pictures(sources, views)
        slots = {}
        for group, pool in self._plans[key].items():
            slot = slots[group] = pool.take()
            canvas = slot.canvas
            if not is_grid:
                canvas = canvas.narrow(1, 0, len(clips) * group.layout.cell.height)
            tile(canvas, group.layout, pictures[group.pictures])
            is_yuv = self._preparer.needs_only_yuv and not canvas.is_cpu  # half the bytes to move
            if is_yuv:
                canvas = self._preparer.pool.as_yuv(canvas, len(clips))
            slot.send(canvas, len(clips), is_yuv)
        return key, slots

    def opening(
        self, clip: OpenClip, groups: Sequence[Any], steps: int, key: PlanKey | None = None
    ) -> Call:
        """Note that the clip is open, and return the call that opens a file for each group.

        That call must come before the clip's first frame, which follows this many `steps`.
        """
        self.expect_clips()
        if self._table:
            clip.counted = Counted(self._table.id, steps)
        if clip.step is None:
            clip.step = self.step_of(steps)
        if clip.episode:
            clip.seed = self._rows.seed_of(clip.place, clip.episode)
            if self._settings.success:
                clip.episode_id = self._rows.id_of(clip.place, clip.episode)
                if self._table:
                    self._table.note_clip(clip.episode_id, has_succeeded=False, has_ended=False)
        fields = self._fields(clip)
        # The sidecar of an open clip must not pass its numbers so far off as the episode's.
        fields.update(episode_return=None, episode_length=None, success=None)
        files = {}
        for group in groups:
            height = width = 0  # until states are drawn
            camera = None
            if isinstance(group, CanvasGroup):
                camera = group.camera
                if clip.env is None:
                    height, width = group.layout.size
                else:
                    height, width = group.layout.cell.height, group.layout.cell.width
            files[group] = Clip(
                path=None,
                tag=self._settings.tag_with(clip.suffix),
                num_frames=0,
                fps=self.fps,
                height=height,
                width=width,
                camera=camera,
                **fields,
            )
        self.open_clips[clip] = key
        return Call(clip, functools.partial(self._preparer.open, clip, files))

    def close(self, clips: Sequence[OpenClip]) -> None:
        """Queue the ends of these clips. One that never got a frame is passed over."""
        closes = [Close(clip, self._ending(clip)) for clip in clips if clip in self.open_clips]
        queue = functools.partial(self.outbox.close, closes, self.inputs.awaits_policy)
        if any(clip.is_from_history for clip in clips):
            queue()  # such a clip ends on the row that is being read
        else:
            self._rows.then(queue)
        for close in closes:
            del self.open_clips[close.clip]
            self.inputs.check_keys()

    def close_all(self) -> None:
        """Close all open clips as incomplete, and settle the outbox.

        After a cut, the only open clips are those that an interrupt hid from it.
        """
        for clip in list(self.open_clips):
            clip.complete = False
            self.close([clip])
        self.outbox.settle()

    def free_canvases(self) -> None:
        self._plans = {}

    def step_of(self, steps: int) -> int:
        """Return the step that `step=` now gives a clip, after this many of the env's."""
        step = self._settings.step
        if step == "frames":
            return steps * math.prod(self._batch.size)
        if not callable(step):
            return steps
        try:
            return whole("What step= returns", step(), 0)
        except Exception as error:
            with_note(error, "Raised for step=, so the clip has the recorder's own count of steps.")
            self._problems.add(error)
            return steps

    def _ending(self, clip: OpenClip) -> Ending:
        """Describe a clip that is closing."""
        if clip.episode and not self._rows.is_whole(clip.place, clip.episode):
            clip.complete = False
        fields = self._fields(clip) | {"tag": self._settings.tag_with(clip.suffix)}
        if clip.info:
            fields["info"] = clip.info.read(clip.place, self._problems)
        awaits = self.awaits_dump or (self._settings.step == "dump" and self.changes is None)
        envs = None
        if self._settings.saves_numbers and clip.env is None and len(self._batch.envs) > 1:
            envs = list(self._batch.envs)
            if clip.is_from_history:
                envs = envs[: len(clip.places)]
        if self._table and clip.episode and clip.episode_id:
            self._table.note_clip(clip.episode_id, clip.episode.success, bool(clip.episode.outcome))
        return Ending(
            fields | (self.changes or {}),
            awaits_dump=awaits,
            is_requested=clip.is_requested,
            is_split=clip.is_split,
            envs=envs,
            labels=self.inputs.labels(),
            episode_id=clip.episode_id,
            policy_keys=self.inputs.policy_keys(),
            counted=clip.counted._asdict() if clip.counted else None,
            factors=clip.factors,
        )

    def _fields(self, clip: OpenClip) -> dict[str, Any]:
        """Return the clip's fields, with `None` for those that this recorder cannot know."""
        fields = clip.fields()
        if self._batch.is_viewport:
            fields["env"] = None
        if clip.episode and not self._rows.saw_start(clip.place, clip.episode):
            fields.update(episode_return=None, episode_length=None)
        if not self._settings.success:
            fields["success"] = None
        return fields

    def _plan(self, key: PlanKey, sources: list[Source], views: list[Tensor]) -> None:
        """Make the canvas pools for a new layout, and drop the oldest ones that no clip uses."""
        groups = plan_groups(self._settings.arrangement, sources, views, key.cells, key.is_grid)
        idle = [other for other in self._plans if other not in self.open_clips.values()]
        for other in idle[:-_MAX_IDLE_PLANS]:
            del self._plans[other]
        self._plans[key] = {
            group: FramePool(group, self._preparer.needs_host, BACKLOG_BYTES) for group in groups
        }


def _changed_size(sources: list[Source], old: PlanKey, new: PlanKey) -> ValueError:
    """Return the error for a clip whose pictures no longer fit its layout."""
    for source, was, now in zip(sources, old.shapes, new.shapes, strict=False):
        if was != now:
            return ValueError(
                f"{source.key!r} changed in the middle of a clip, from {was[0]} view(s) of "
                f"{was[1]}x{was[2]} to {now[0]} of {now[1]}x{now[2]}. Call dump() before it "
                f"changes, or fix its size with Camera({source.key!r}, size=...)."
            )
    return ValueError(
        f"The batch changed in the middle of a clip, from {old.cells} image(s) to {new.cells}. "
        "Call dump() before it changes."
    )
