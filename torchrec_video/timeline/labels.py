"""`labels=`: names for the elements of a clip's vectors."""

from __future__ import annotations

import math
from collections.abc import Mapping

from torchrec_video.stored.clip import Labels
from torchrec_video.threads.problems import Problems


def labels_for(
    shapes: Mapping[str, tuple[int, ...]], given: Labels, found: Labels, problems: Problems
) -> Labels:
    """Return the user's labels, and those `found` in the simulator for the arrays that are saved.

    Labels must name all of an array's elements, or its first axis. Others would mislead.
    """

    def fits(key: str, names: list[str]) -> bool:
        return len(names) in (math.prod(shapes[key]), *shapes[key][:1])

    labels = {key: names for key, names in found.items() if key in shapes and fits(key, names)}
    for key, names in given.items():
        if key in shapes and not fits(key, names):
            problems.warn_once(
                f"labels[{key!r}] has {len(names)} names, but each env has {list(shapes[key])} "
                "numbers there, so they are left out. Give one name for each."
            )
        else:
            labels[key] = names
    return labels
