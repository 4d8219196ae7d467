"""Where a wrapped env's pictures or states come from: its results, `render()` or a function."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.loops import infos
from torchrec_video.loops.arrays import Frames
from torchrec_video.loops.env_states import EnvStates
from torchrec_video.loops.renders import NO_IMAGE, name_lone_image
from torchrec_video.loops.simulator import Rendered, Simulator
from torchrec_video.recording import Recording
from torchrec_video.simulators.fields import data_fields
from torchrec_video.simulators.first_picture import FirstPicture
from torchrec_video.simulators.members import has_members
from torchrec_video.steps.images import STATES, Images, channels_of, unpack
from torchrec_video.steps.keys import look_up
from torchrec_video.steps.results import Entries

_NOT_RENDERED = object()


class WrappedPictures:
    """Gets a wrapped env's pictures. It renders at most once between two calls of `forget`.

    Attributes:
        renders: Whether they come from a call, and not just from what the env returns.
    """

    def __init__(
        self, recording: Recording, simulator: Simulator, states: EnvStates | None
    ) -> None:
        self._function = states or recording.render
        self._recording = recording
        self._simulator = simulator
        self._size = simulator.size
        self.renders = True
        self._entry_keys: list[Key] = []  # the cameras that are in the observation
        self._is_in_info = False  # whether the state is
        self._rendered: object = _NOT_RENDERED  # all envs, or the error that they gave

    def forget(self) -> None:
        """Drop what was rendered, as the env has moved."""
        self._rendered = _NOT_RENDERED

    def choose(self, results: Entries) -> None:
        """Decide from the env's first results where its pictures come from."""
        settings, observation = self._recording.settings, results["observation"]
        entries, self._is_in_info = _entries(observation), False
        keys = list(dict.fromkeys(camera.key for _, camera in settings.cameras))
        if settings.replay:
            self.renders, self._entry_keys = bool(settings.render), []
            self._is_in_info = look_up(entries, keys[0]) is None
            return
        self._entry_keys = [key for key in keys if look_up(entries, key) is not None]
        if settings.render and len(keys) == 1:  # a lone camera applies to what is rendered
            self._entry_keys = []
        self.renders = not keys or len(self._entry_keys) < len(keys)
        unknown = [key for key in keys if key not in (*self._entry_keys, "pixels", "render")]
        if unknown and not settings.render and isinstance(observation, Mapping):
            warnings.warn(
                f"The observation has no {unknown[0]!r}, only {list(observation.keys())}, so that "
                "picture comes from render(). Correct in_keys=, or else pass render=True.",
                stacklevel=2,
            )
        if self.renders and not callable(settings.render):
            self._simulator.check_renders()

    def frames(self, results: Entries) -> Frames:
        return Frames(self.images, not self.renders, results)

    def frames_at_end(self, results: Entries) -> Frames:
        """Return a step's pictures, with the last ones of the envs that were reset within it."""
        if isinstance(self._function, FirstPicture):
            return Frames(self._images_at_end, False, self._function)
        return self.frames(results)

    def shows_only_reset(self, info: Entries) -> bool:
        """Say whether an env that reset itself lacks its last picture, whatever its info has."""
        if isinstance(self._function, FirstPicture):
            return not has_members(self._simulator.base)
        return self.renders or (self._is_in_info and infos.after_reset(info) is info)

    def arrays(self, observation: object, info: Entries) -> object:
        """Return what a step's pictures are read from, or `None` if they must be rendered."""
        settings = self._recording.settings
        if not self.renders and self._is_in_info:
            return look_up(info, settings.cameras[0][1].key)
        if not self.renders:
            return observation
        if not (settings.replay and settings.events):  # whose history takes them on every step
            return None
        try:
            assert callable(self._function)
            self._rendered = self._function(self._simulator.base)
        except Exception as error:  # raised where the history asks for them
            self._rendered = error
            return None
        return self._rendered

    def images(self, results: Entries, rows: Sequence[int]) -> Images:
        """Return these envs' pictures or states."""
        settings, images = self._recording.settings, {}
        if settings.replay and not self.renders:
            key = settings.cameras[0][1].key
            holder = results if self._is_in_info else _entries(results["observation"])
            if (state := look_up(holder, key)) is None:
                raise KeyError(
                    f"There is no state {key!r}. Pass Replay(state=) a function of the env, or one "
                    f"of {[*{**_entries(results['observation']), **results}]}."
                )
            return unpack(data_fields(state), self._size, rows, STATES)
        if self.renders and not (images := self._render(rows)):
            raise ValueError(NO_IMAGE)
        if not settings.replay:
            images = name_lone_image(images, settings.cameras, self._entry_keys)
        for key in self._entry_keys:
            entry = look_up(_entries(results["observation"]), key)
            for path, batch in unpack(entry, self._size, rows).items():
                images.setdefault((*key_parts(key), *path), batch)
        return images

    def _images_at_end(self, function: FirstPicture, rows: Sequence[int]) -> Images:
        return unpack(function.at_end(self._simulator.base), self._size, rows)

    def _render(self, rows: Sequence[int]) -> Images:
        settings, simulator, output = self._recording.settings, self._simulator, self._rendered
        if isinstance(output, Exception):
            raise output
        if output is _NOT_RENDERED:
            function = self._function
            output = function(simulator.base) if callable(function) else simulator.render(rows)
            if isinstance(output, Rendered):
                return dict(output)
            self._rendered = output
        return unpack(output, self._size, rows, channels_of(settings.cameras))


def _entries(observation: object) -> Entries:
    """Return what a camera's key may name: the observation, or one of its entries."""
    entries = {"observation": observation}
    if isinstance(observation, Mapping):
        entries.update(observation.items())
    return entries
