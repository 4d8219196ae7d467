"""Libraries read these settings when they are imported, and TorchRL imports MuJoCo."""

import os
import sys

os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_SILENT="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_ALLOW_FILE_STORE="true",
    HF_HUB_OFFLINE="1",
    GRADIO_ANALYTICS_ENABLED="False",
    SDL_VIDEODRIVER="dummy",
    SDL_AUDIODRIVER="dummy",
)
if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "osmesa")
