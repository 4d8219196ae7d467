"""MLflow, as artifacts under `videos/`."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path, PurePosixPath

from torchrec_video.deliver.loggers.base import FileLoggerDestination
from torchrec_video.deliver.loggers.keys import file_key, first_free
from torchrec_video.stored.clip import Clip


class MlflowDestination(FileLoggerDestination):
    """Uploads the file to the logger's own run."""

    needs = "mlflow", "mlflow-skinny"

    def send(self, path: Path, key: str, clip: Clip) -> None:
        from mlflow import MlflowClient

        # mlflow.log_artifact would start a new run, because the active one belongs to a thread.
        client = MlflowClient(self.logger.log_dir)
        run_id = self.logger.experiment.info.run_id
        artifact = PurePosixPath("videos", file_key(key))
        folder, ending = str(artifact.parent), f"_step_{clip.step:04d}.{self.format}"
        present = {PurePosixPath(file.path).name for file in client.list_artifacts(run_id, folder)}
        name = first_free(
            (run_id, folder), artifact.name, clip.step, lambda n: n + ending in present
        )
        with tempfile.TemporaryDirectory(dir=path.parent) as named:  # MLflow keeps the file's name
            client.log_artifact(run_id, str(shutil.copy(path, Path(named, name + ending))), folder)
