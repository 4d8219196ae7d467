"""Applying a `Keep` to each folder of a recorder."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence

from torchrec_video.deliver.budget import Budget
from torchrec_video.deliver.earlier import earlier_clips
from torchrec_video.deliver.folder import Folder, delete_model
from torchrec_video.deliver.held import Held
from torchrec_video.deliver.protocol import Destination, Target, size_of_model
from torchrec_video.deliver.retention import Keep
from torchrec_video.stored.clip import Clip
from torchrec_video.threads.problems import Problems


class Keeper:
    """For the delivering thread. With no folder, one budget decides what the loggers get."""

    def __init__(self, keep: Keep, destinations: Sequence[Destination], problems: Problems) -> None:
        self._keep, self._problems = keep, problems
        self._folders = [place for place in destinations if isinstance(place, Folder)]
        self._began_ns = time.time_ns()
        self._budgets: dict[Folder | None, Budget] = {}

    def add(
        self, clip: Clip, targets: dict[Target, Clip], is_requested: bool, is_split: bool
    ) -> tuple[bool, list[Callable[[], None]]]:
        """Returns whether the clip is kept, and what deletes the files that must go."""
        keep, is_kept, discards = self._keep, False, []
        folders: list[Folder | None] = [
            folder for folder in self._folders if any(t.destination is folder for t in targets)
        ]
        if not (folders or keep.last or keep.best or keep.worst):
            return True, []
        for folder in folders or [None]:
            budget = self._budget(folder)  # first, so that earlier runs' clips count as older
            own = [target for target in targets if target.destination is folder]
            shown = min((targets[t] for t in own), key=lambda clip: clip.complete, default=clip)
            size = sum(target.size() for target in own)
            new = Held(shown, size, [target.discard for target in own], is_requested, is_split)
            for target in own:
                new.states = target.states
                new.models = {model: size_of_model(model) for model in target.models}
            leaving = budget.add(new)
            is_kept |= new not in leaving
            discards += _discards(leaving, budget)
        return is_kept, discards

    def turns_down(self, clip: Clip, is_requested: bool, is_split: bool) -> bool:
        """Whether `add` would drop the clip from every folder, whatever its size."""
        budgets = [self._budget(folder) for folder in self._folders]
        new = Held(clip, 0, [], is_requested, is_split)
        return all(budget.turns_down(new) for budget in budgets)

    def review(self, is_last: bool) -> list[Callable[[], None]]:
        """Returns what deletes the files that must go by now."""
        budgets = self._budgets.values()
        return [x for budget in budgets for x in _discards(budget.review(is_last), budget)]

    def close(self) -> None:
        for budget in self._budgets.values():
            self._problems.warn_once(budget.warning())

    def _budget(self, folder: Folder | None) -> Budget:
        if folder not in self._budgets:
            self._budgets[folder] = Budget(self._keep, self._earlier(folder))
        return self._budgets[folder]

    def _earlier(self, folder: Folder | None) -> list[Held]:
        keep = self._keep
        if folder is None or not (keep.resume or keep.max_bytes):
            return []
        earlier = earlier_clips(folder, self._began_ns)
        if keep.resume:
            return earlier
        if (size := sum(held.size for held in earlier)) > int(keep.max_bytes or 0):
            self._problems.warn_once(
                f"Earlier runs left {size:,} bytes of {folder.tag!r} clips in {folder}, which is "
                "over max_bytes. Keep leaves them alone, unless you pass Keep(resume=True)."
            )
        return []


def _discards(leaving: list[Held], budget: Budget) -> list[Callable[[], None]]:
    discards = [discard for held in leaving for discard in held.discards]
    unused = {model for held in leaving for model in held.models if not budget.uses(model)}
    return discards + [functools.partial(delete_model, model) for model in unused]
