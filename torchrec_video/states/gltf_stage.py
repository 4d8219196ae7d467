"""Making a job's clips ready for 3D in the background, without waiting for any video."""

from __future__ import annotations

import collections
from collections.abc import Callable

from torchrec_video.states.folder import UndrawnTarget
from torchrec_video.states.gltf_saver import GltfSaver, request_for
from torchrec_video.states.process import DrawFailed, Stopped
from torchrec_video.stored.clip import Clip
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import WhenIdle, Worker

_MAX_WAITING = 256
_IDLE_SECONDS = 10.0  # then its process ends, which holds the models


class GltfStage:
    """Saves each clip's poses, and its model's scene, on a thread of its own.

    Attributes:
        saver: Only tasks of `worker` may use it.
    """

    def __init__(self, problems: Problems, is_late: Callable[[], bool]) -> None:
        self.saver = GltfSaver(is_late)
        self.worker = Worker("3D", problems, WhenIdle(_IDLE_SECONDS, self.saver.close))
        self._problems, self._is_late = problems, is_late
        self._waiting: collections.deque[tuple[UndrawnTarget, Clip]] = collections.deque(
            maxlen=_MAX_WAITING
        )
        self._has_task = False

    def add(self, target: UndrawnTarget, clip: Clip) -> None:
        self._waiting.append((target, clip))
        self._submit()

    def wait(self, stop: bool, wait_for: Callable[[Worker], None]) -> None:
        """Wait for the clips so far. With `stop`, the process ends."""
        if self.worker.has_thread:
            self.worker.submit(self._save_all, stop)
            wait_for(self.worker)

    def _submit(self) -> None:
        if self._waiting and not self._has_task:
            self._has_task = True
            self.worker.submit(self._save_next)

    def _save_next(self) -> None:
        """Save one clip, so that a snapshot for Live gets its turn between two."""
        self._has_task = False
        if self._waiting:
            self._save(*self._waiting.popleft())
        self._submit()

    def _save_all(self, stop: bool) -> None:
        for _ in range(len(self._waiting)):
            self._save(*self._waiting.popleft())
        if stop:
            self.saver.close()

    def _save(self, target: UndrawnTarget, clip: Clip) -> None:
        if target.is_discarded or self._is_late():
            return
        try:
            self.saver.save_clip(request_for(clip, target.path, target.recipe, target.envs))
        except Stopped:
            pass
        except (DrawFailed, OSError) as error:
            if not target.is_discarded and target.path.exists():
                message = "A clip could not be saved for 3D. `torchrec-video draw` tries again."
                failure = error if isinstance(error, OSError) else None
                self._problems.warn_once(f"{message}\n{error}", message, failure)
