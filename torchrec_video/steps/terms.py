"""`terms`: the parts of a step's reward, its reasons to end, its commands and its contacts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from torchrec_video.threads.host_copy import Column

TERMS = "terms"
Group = Mapping[str, Column]  # by the terms' names


class TermsReader(Protocol):
    """Reads the terms of an env's newest step."""

    @property
    def groups(self) -> Sequence[str]:
        """The groups that `read` takes."""

    def read(self, group: str) -> Group: ...

    def names(self) -> list[str]:
        """Return `GROUP/NAME` for all of the env's terms, also those that are not read."""

    def is_complete(self, group: str) -> bool:
        """Say whether no other term of this group can come, as from the env's own info."""


class Terms(Mapping[str, Group]):
    """One step's terms by their group. Each group is read once, as it is first asked for."""

    def __init__(self, reader: TermsReader) -> None:
        self._reader = reader
        self._groups: dict[str, Group] = {}

    def __getitem__(self, group: str) -> Group:
        if group not in self._groups:
            if group not in self._reader.groups:
                raise KeyError(group)
            self._groups[group] = self._reader.read(group)
        return self._groups[group]

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader.groups)

    def __len__(self) -> int:
        return len(self._reader.groups)

    def names(self) -> list[str]:
        return [f"{TERMS}/{name}" for name in self._reader.names()]

    def rules_out(self, name: str) -> bool:
        """Say whether this would be a term, or a group of them, and the env has none such."""
        root, _, rest = name.partition("/")
        if root != TERMS or not self._reader.is_complete(rest.partition("/")[0]):
            return False
        return not any(f"{known}/".startswith(f"{name}/") for known in self.names())
