"""A folder whose clips are saved as states."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchrec_video.deliver.folder import Folder, FolderTarget
from torchrec_video.deliver.protocol import Destination
from torchrec_video.states.clip_files import StatesOnDisk
from torchrec_video.states.scenes import ClipScenes, ModelFiles
from torchrec_video.states.settings import recipe_of
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.sidecar import Sidecar
from torchrec_video.timeline.settings import Settings


class StatesFolder(Folder):
    """Its clips are `.npz` files, which `read_clips` passes over."""

    def __init__(self, plain: Folder, recipe: dict[str, Any]) -> None:
        assert plain.format is not None
        super().__init__(plain.root, plain.tag, plain.format)
        self.filename, self.saves_numbers, self.recipe = plain.filename, True, recipe
        self.job, self.models = plain.job, ModelFiles(self.prefix.parent)

    @property
    def extension(self) -> str:
        return ".npz"

    def undrawn(self, sidecar: Sidecar) -> StatesOnDisk:
        return StatesOnDisk.of(sidecar)


class UndrawnTarget(FolderTarget):
    """For the delivering thread.

    Attributes:
        recipe: Its sidecar's `replay`.
        on_discard: Called when `Keep` drops it.
    """

    states: StatesOnDisk

    def __init__(
        self,
        folder: StatesFolder,
        clip: Clip,
        number: int,
        created_ns: int,
        scenes: ClipScenes,
        paths: dict[str, list[str]],
    ) -> None:
        self.recipe = folder.recipe | folder.models.described(scenes)
        self.recipe |= {"paths": paths} if paths else {}
        models = folder.models.further(scenes)
        fields = {"replay": self.recipe} | ({"models": models} if models else {})
        super().__init__(folder, clip, number, created_ns, fields)
        self.states = StatesOnDisk(self.path, created_ns, self.recipe["per_camera"])
        self.models = [self.path.with_name(name) for name in models]
        self.on_discard: Callable[[], None] | None = None

    @property
    def envs(self) -> list[int] | None:
        """Those of a grid's cells."""
        return self._origin.get("envs")

    def size(self) -> int:
        return self.states.size()

    def deliver(self, clip: Clip) -> Path | None:
        if self.is_discarded:  # by `Keep`, while it awaited a dump
            return None
        describe: Any = functools.partial(super().deliver, clip)
        self.states.update(describe, {"tag": clip.tag, "step": clip.step})
        return self.path

    def discard(self) -> None:
        self.is_discarded = True
        if on_discard := self.on_discard:
            on_discard()
        self.states.delete()


def states_destinations(settings: Settings) -> list[Destination]:
    """Return a recorder's destinations, with each folder as one that takes states."""
    return [
        StatesFolder(place, recipe_of(settings)) if isinstance(place, Folder) else place
        for place in settings.destinations()
    ]
