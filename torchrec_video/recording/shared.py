"""The one recording that a `Recorder` and all its clones share."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.capture import probe, signals
from torchrec_video.capture.camera import Key
from torchrec_video.capture.director import Director, Progress
from torchrec_video.capture.feeds import EntryFeed, Feed, RenderFeed
from torchrec_video.capture.ledger import Ledger
from torchrec_video.capture.selection import Selection
from torchrec_video.capture.stored import Replay, result_of, time_last
from torchrec_video.capture.timeline import Timeline
from torchrec_video.clip import Clip
from torchrec_video.pipeline import shutdown
from torchrec_video.pipeline.worker import Problems
from torchrec_video.recording.foreground import Foreground
from torchrec_video.recording.reels import plan_reels
from torchrec_video.recording.settings import Settings

_DEFAULT_FPS = 30


class Recording:
    """Follows one env, or one shape of stored data, at a time. Any thread may call it."""

    def __init__(self, settings: Settings, enabled: bool = True) -> None:
        self.settings = settings
        self.progress = Progress(enabled=enabled)
        self.output_spec: Any = None
        self._start_afresh()
        shutdown.watch_forks(self)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._problems = Problems()
        self._foreground = Foreground(self.settings, self._problems, self._spec_bounds, self.close)
        self._timeline: Timeline | None = None
        self._replay: Replay | None = None
        self._env_watch: weakref.finalize[Any, Any] | None = None
        self._env_fps: float | None = None
        self._prepared: str | None = None  # the hook whose "before" half has run
        self._step_mask: Tensor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Recording, (self.settings, self.progress.enabled)

    def after_fork(self) -> None:
        shutdown.abandon(self._foreground)
        self._foreground.cancel_exit_hook()
        self._unwatch_env()
        self.progress = Progress(enabled=self.progress.enabled)
        self._start_afresh()

    def before_reset(self, env: Any, request: TensorDictBase | None) -> None:
        with self._lock:
            timeline = self._timeline
            if timeline and self._follows(env) and self._fits(request):
                timeline.before_reset(*self._reset_rows(timeline, request))
                self._prepared = "reset"

    def reset(self, env: Any, request: TensorDictBase | None, data: TensorDictBase) -> None:
        with self._lock:
            timeline = self._timeline
            if not (timeline and self._follows(env) and self._fits(data)):
                timeline = self._bind(env, data)
            mask, whole_batch = self._reset_rows(timeline, request)
            if self._prepared != "reset":
                timeline.before_reset(mask, whole_batch)
            self._prepared = None
            timeline.reset(data, mask, whole_batch, pictured=True)
        self._problems.report()

    def before_step(self, request: TensorDictBase) -> None:
        with self._lock:
            if self._timeline and not self._replay:
                # The env may take the mask out before the step reaches us.
                self._step_mask = request.get("_step", None)
                is_partial = self._step_mask is not None or not self._fits(request)
                self._timeline.before_step(is_partial)
                self._prepared = "step"

    def step(self, env: Any, before: TensorDictBase, after: TensorDictBase) -> None:
        with self._lock:
            if self._timeline is None or self._replay:
                self._bind(env, after)
            elif not self._follows(env):
                raise RuntimeError(
                    "A Recorder and its clones follow one env at a time, and another env was reset "
                    "since this one. Give each env a Recorder of its own."
                )
            if self._prepared != "step":
                self.before_step(before)
            self._prepared = None
            assert self._timeline is not None
            selection, mask = self._timeline.selection, self._step_mask
            rows = selection
            if not self._fits(after):
                mask = self._mask_of_smaller_batch(after, selection)
                rows = selection.among(mask)
            stepped = None if mask is None else selection.flags(mask)
            self._timeline.step(before, after, rows, stepped)
            self._foreground.pace()
        self._problems.report()

    def after_step(self, transition: TensorDictBase) -> None:
        with self._lock:
            if self._timeline and self._timeline.ledger:
                self._timeline.after_step(transition.get("next"))

    def play(self, data: TensorDictBase) -> None:
        if self.settings.render:
            raise ValueError(
                "Stored data has no env to render. Record it with a Recorder that has in_keys= "
                "instead of render=True."
            )
        data = time_last(data)
        if not data.batch_size.numel():
            return
        with self._lock:
            first = result_of(data[..., 0])
            if self._replay is None or not self._fits(first):
                self._replay = Replay(self._bind(None, first), self._foreground.pace)
            self._replay.play(data)
        self._problems.report()

    def dump(self, suffix: str | None, step: int | None) -> list[Clip]:
        with self._lock:
            if self._timeline:
                self._timeline.cut(suffix, step)
            all_delivered = self._foreground.mark()
        if all_delivered is not None:  # the env may go on stepping meanwhile
            all_delivered.wait()
        with self._lock:
            self._problems.report()
            delivered = self._foreground.background.delivered
            return [delivered.popleft() for _ in range(len(delivered))]

    def close(self) -> None:
        with self._lock:
            try:
                if self._timeline:
                    self._timeline.cut(None, None)
            finally:
                self._foreground.stop()
        self._problems.report()

    def close_if_running(self) -> None:
        if self._foreground.is_running:
            shutdown.close_from_collector(self.close)

    def start(self, suffix: str | None) -> None:
        with self._lock:
            self.progress.start_requests += 1
            self.progress.start_suffix = suffix

    def counters(self) -> tuple[int, list[int]]:
        """The steps taken, and the number of each chosen env's next episode."""
        with self._lock:
            if self._timeline and self._timeline.ledger:
                return self.progress.steps, self._timeline.ledger.next_episodes()
            return self.progress.steps, self.progress.episodes

    def restore(self, steps: int, episodes: list[int]) -> None:
        with self._lock:
            self.progress.steps, self.progress.episodes = steps, episodes
            if self._timeline and self._timeline.ledger:
                episodes = self._episodes_for(self._timeline.selection)
                self._timeline.ledger.resume(episodes)
                self._timeline.director.resume(episodes)

    def _bind(self, env: Any, data: TensorDictBase) -> Timeline:
        """Start following an env, or stored data, whose steps look like `data`."""
        settings, schedule = self.settings, self.settings.schedule
        if self._timeline:
            self._timeline.cut(None, None)
            self.progress.episodes = self.counters()[1]
        self._timeline = self._replay = self._prepared = None
        self._unwatch_env()
        base = probe.base_of(env)
        selection = Selection(data.batch_size, settings.envs)
        settings.check_open_clips(len(selection), len(settings.cameras))
        feed: Feed
        if settings.render:
            feed = RenderFeed(settings.cameras, base, selection)
        else:
            feed = entry_feed = EntryFeed(settings.cameras)
            views = entry_feed.inspect(data)  # a trigger may not fire for hours, so check now
            plan_reels(settings, feed.sources, views, len(selection), to_host=True)
        if base is not None:
            self._env_watch = weakref.finalize(base, _close_if_alive, weakref.ref(self))
            self._env_watch.atexit = False
            self._env_fps = None if settings.fps else probe.render_fps(base)
        fps = settings.fps or (self._env_fps or _DEFAULT_FPS) / schedule.skip
        self._foreground.bind(selection.rows, fps)

        episodes, ledger = self._episodes_for(selection), None
        if schedule.follows_episodes or settings.overlays:
            flags = [entry for entries in signals.done_flags(data) for entry in entries]
            device = flags[0].device if flags else data.device or torch.device("cpu")
            needs = self._foreground.background.painter.needs
            ledger = Ledger(episodes, device, needs, self._reward_keys)
        director = Director(
            schedule,
            selection.rows,
            episodes,
            self.progress,
            self._foreground.end,
            self._problems.add,
        )
        self._timeline = Timeline(
            schedule,
            selection,
            probe.autoreset_of(env),
            feed,
            ledger,
            director,
            self.progress,
            self._foreground,
        )
        return self._timeline

    def _follows(self, env: Any) -> bool:
        if self._replay:
            return False
        if env is None or self._env_watch is None:
            return True
        watched = self._env_watch.peek()
        return watched is not None and watched[0] is probe.base_of(env)

    def _fits(self, data: TensorDictBase | None) -> bool:
        assert self._timeline is not None
        return data is None or data.batch_size == self._timeline.selection.batch_size

    def _unwatch_env(self) -> None:
        if self._env_watch is not None:
            self._env_watch.detach()
            self._env_watch = None

    def _episodes_for(self, selection: Selection) -> list[int]:
        """The saved numbers. Envs that the checkpoint did not have go on from the first's."""
        saved = self.progress.episodes or [0]
        return (saved + saved[:1] * len(selection))[: len(selection)]

    def _spec_bounds(self, key: Key) -> tuple[float, float] | None:
        if self.output_spec is None or self.settings.render:
            return None
        return probe.spec_bounds(self.output_spec["full_observation_spec"], key)

    def _reward_keys(self, data: TensorDictBase) -> list[Key]:
        keys = signals.keys_named(data, "reward")
        if keys or self.output_spec is None:
            return keys
        return list(self.output_spec["full_reward_spec"].keys(True, True))

    @staticmethod
    def _reset_rows(
        timeline: Timeline, request: TensorDictBase | None
    ) -> tuple[Tensor | None, bool]:
        """The chosen rows that are reset, and whether all of the env's are."""
        mask = signals.reset_mask(request, timeline.selection)
        if mask is None or timeline.autoreset is not probe.Autoreset.NEXT_STEP:
            return mask, mask is None
        everyone = signals.reset_mask(request, Selection(timeline.selection.batch_size))
        return mask, everyone is not None and bool(everyone.all())

    @staticmethod
    def _mask_of_smaller_batch(after: TensorDictBase, selection: Selection) -> Tensor:
        mask = probe.hidden_step_mask()
        if mask is None or mask.shape != selection.batch_size:
            raise ValueError(
                f"The batch size changed from {list(selection.batch_size)} to "
                f"{list(after.batch_size)} between steps. Reset the env at the new size first."
            )
        return mask


class Handle:
    """What clones hold. When the last of them is collected, the open clips are finished."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        weakref.finalize(self, _close_if_alive, weakref.ref(recording)).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.recording,)


def _close_if_alive(recording: weakref.ref[Recording]) -> None:
    if (alive := recording()) is not None:
        alive.close_if_running()
