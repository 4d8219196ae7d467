"""Which entries a recorder's options name, so that no others are read from an env."""

from __future__ import annotations

from torchrec_video.compose.camera import key_parts
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.timeline.data import Patterns
from torchrec_video.timeline.events import ResultsFunction
from torchrec_video.timeline.settings import Settings


class NamedKeys:
    """The keys and patterns in a recorder's options. A bare `*` in `data=` names nothing here.

    Attributes:
        has_functions: Whether a `when` or `success=` is a function, which may ask for anything.
    """

    def __init__(self, settings: Settings, needs: Needs) -> None:
        flags = [*(event.when for event in settings.events), settings.success]
        shown = [entry.key for entry in needs.entries] + [text.key for text in needs.captions]
        self._paths: list[str] = []  # each with a slash after every part
        for source in [*flags, *settings.info.values(), *shown]:
            if source is not None and not callable(source):
                self._paths.append("/".join(key_parts(source)).removeprefix("next/") + "/")
        self.data = Patterns([pattern for pattern in settings.data if pattern != "*"])
        self.has_functions = any(callable(x) and not isinstance(x, ResultsFunction) for x in flags)

    def reaches(self, name: str, is_mapping: bool) -> bool:
        """Say whether a key names this entry or what holds it, or for a mapping anything in it."""
        path = f"{name}/"
        if any(path.startswith(key) or key.startswith(path) for key in self._paths):
            return True
        return self.data.matches(name, is_mapping)
