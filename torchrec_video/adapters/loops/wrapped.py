"""What the Gymnasium and Stable-Baselines3 wrappers share."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from torchrec_video.adapters.images import Images, channels_of, concatenate_renders, unpack
from torchrec_video.adapters.intake import Intake
from torchrec_video.adapters.loops import rewards
from torchrec_video.adapters.loops.arrays import (
    ArrayAdapter,
    Frames,
    any_end,
    look_up,
    per_env,
)
from torchrec_video.adapters.torchrl.rendering import check_render_mode, name_lone_image
from torchrec_video.compose.camera import key_parts
from torchrec_video.threads.host_copy import Column
from torchrec_video.timeline.step import Ends


class WrappedEnv:
    """Records the resets and steps of one wrapper.

    The wrapper provides `base_env`, `render_mode`, `metadata` and `render_rows(rows)`, which gives
    an image for each of those sub-envs, or `None` if it can render only all at once.
    """

    def __init__(self, wrapper: Any, recorder: Any, batch_size: tuple[int, ...]) -> None:
        self.recorder = recorder
        # Its collection is what closes a forgotten recorder.
        self._wrapper: Callable[[], Any] = weakref.ref(wrapper)
        self._size = batch_size
        self._adapter: ArrayAdapter | None = None
        self._watch: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (WrappedEnv,), (self._wrapper(), self.recorder, self._size)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        WrappedEnv.__init__(self, *state)

    @property
    def _recording(self) -> Intake:
        return self.recorder._recording

    def before_reset(self, mask: Any = None) -> None:
        if adapter := self._current():
            self._recording.turn(adapter.before_reset, self.column("The mask", mask), True)

    def reset(self, observation: Any, values: Mapping[str, Any], mask: Any = None) -> None:
        def reset() -> None:
            adapter = self._current() or self._follow(observation)
            adapter.reset(self._frames(observation), self.column("The mask", mask), values)

        self._recording.record(reset)

    def before_step(self) -> None:
        if adapter := self._current():
            self._recording.turn(adapter.before_step)
        elif self._adapter is not None and self._recording.adapter is not None:
            raise RuntimeError(
                "A Recorder follows one env at a time, and another env was reset since this one. "
                "Give each env a Recorder of its own."
            )

    def step(
        self,
        observation: Any,
        values: Mapping[str, Any],
        first: Column | None = None,
        final: Callable[[], Any] | None = None,
    ) -> Column | None:
        """Returns the rows that ended. With `final`, they have been reset, and it gives their
        terminal observations in a batch."""
        ended = None

        def step() -> None:
            nonlocal ended
            ends = Ends(*(self.column(name, values[name]) for name in ("terminated", "truncated")))
            ended = any_end(ends)
            adapter = self._current() or self._follow(observation)
            given = self._normaliser.get_original_reward() if self._normaliser else values["reward"]
            reward, total = self.column("reward", given, is_flag=False), None
            if self._has_true_returns and ended is not None:
                total = rewards.true_returns(values, len(ended))
            results = (values, {"action": values["action"]}), reward, total, ends, first
            if final is None or ended is None:
                adapter.step(self._frames(observation), *results)
            elif self._renders or (terminal := final()) is None:
                adapter.step(self._frames(observation), *results, restarted=ended)
            else:
                adapter.step(self._frames(terminal), *results)
                adapter.reset(self._frames(observation), ended, None)
            adapter.hold_pictures()

        self._recording.record(step)
        self._recording.after_step()
        return ended

    def column(self, name: str, value: Any, is_flag: bool = True) -> Any:
        return per_env(name, value, self._size[0] if self._size else 1, is_flag)

    def _current(self) -> ArrayAdapter | None:
        return self._adapter if self._adapter is self._recording.adapter else None

    def _follow(self, observation: Any) -> ArrayAdapter:
        recording, wrapper = self._recording, self._wrapper()
        settings, entries = recording.settings, _entries(observation)
        keys = list(dict.fromkeys(camera.key for _, camera in settings.cameras))
        self._entry_keys = [key for key in keys if look_up(entries, key) is not None]
        if settings.render and len(keys) == 1:  # a lone camera applies to what is rendered
            self._entry_keys = []
        self._renders = not keys or len(self._entry_keys) < len(keys)
        unknown = [key for key in keys if key not in (*self._entry_keys, "pixels", "render")]
        if unknown and not settings.render and isinstance(observation, Mapping):
            warnings.warn(
                f"The observation has no {unknown[0]!r}, only {list(observation)}, so that picture "
                "comes from render(). Correct in_keys=, or pass render=True if that is meant.",
                stacklevel=2,
            )
        if self._renders and not callable(settings.render):
            check_render_mode(
                wrapper.render_mode, "gym.make('CartPole-v1', render_mode='rgb_array')"
            )
        layers = list(layers_of(wrapper))
        self._normaliser = rewards.normaliser_of(layers)
        self._has_true_returns = rewards.has_true_returns(layers)
        if self._has_true_returns is False and settings.counts_episodes:
            recording.problems.warn_once(rewards.WARNING)
        fps = (wrapper.metadata or {}).get("render_fps")
        recording.detach()
        adapter = ArrayAdapter(recording, self._size, fps and float(fps))
        recording.adapter = self._adapter = adapter
        adapter.appeared = {}
        adapter.renderer.renders_all = _is_on_device(observation)
        self._watch = recording.close_when_collected(wrapper, adapter)
        return adapter

    def _frames(self, observation: Any) -> Frames:
        return Frames(self._images, not self._renders, observation)

    def _images(self, observation: Any, rows: Sequence[int]) -> Images:
        settings, wrapper = self._recording.settings, self._wrapper()
        channels, images = channels_of(settings.cameras), {}
        if not self._renders:
            pass
        elif callable(settings.render):
            images = unpack(settings.render(wrapper.base_env), self._size, rows, channels)
        elif (outputs := wrapper.render_rows(rows)) is not None:
            images = concatenate_renders(outputs)
        else:
            images = unpack(wrapper.render(), self._size, rows, channels)
        if self._renders and not images:
            raise ValueError("render() gave no image. Build the env with render_mode='rgb_array'.")
        images = name_lone_image(images, settings.cameras, self._entry_keys)
        for key in self._entry_keys:
            for path, batch in unpack(
                look_up(_entries(observation), key), self._size, rows
            ).items():
                images.setdefault((*key_parts(key), *path), batch)
        return images


def layers_of(env: Any) -> Iterator[Any]:
    """The env and those that it wraps, outermost first."""
    while env is not None:
        yield env
        env = vars(env).get("env", vars(env).get("venv"))


def _entries(observation: Any) -> Mapping[str, Any]:
    whole = {"observation": observation}
    return {**whole, **observation} if isinstance(observation, Mapping) else whole


def _is_on_device(observation: Any) -> bool:
    if isinstance(observation, Mapping):
        return any(map(_is_on_device, observation.values()))
    return isinstance(observation, torch.Tensor) and not observation.is_cpu


def by_key(infos: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    """From an info for each env, a list for each key, with `None` for an env that lacks it."""
    columns: dict[Any, Any] = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        column = columns[key] = [info.get(key) for info in infos]
        is_observation = key in ("terminal_observation", "final_obs")
        if not is_observation and any(isinstance(item, Mapping) for item in column):
            columns[key] = by_key([item if isinstance(item, Mapping) else {} for item in column])
    return columns


def with_rows(batch: Any, replacements: Mapping[int, Any]) -> Any:
    """A copy of a batch of observations, in which some envs have others."""
    if isinstance(batch, Mapping):
        return {
            name: with_rows(entry, {row: new[name] for row, new in replacements.items()})
            for name, entry in batch.items()
        }
    if not hasattr(batch, "shape"):
        return batch
    batch = batch.clone() if isinstance(batch, torch.Tensor) else batch.copy()
    for row, new in replacements.items():
        batch[row] = new
    return batch
