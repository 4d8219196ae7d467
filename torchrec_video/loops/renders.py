"""What a loop's own `render()` must offer, and the name of what it gives."""

from __future__ import annotations

from collections.abc import Sequence

from torchrec_video.compose.camera import Key, NamedCameras, key_parts
from torchrec_video.simulators.families.isaac_lab import is_isaac_lab
from torchrec_video.steps.images import Images

NO_IMAGE = (
    "The env's render() gives no image. Name its cameras with in_keys=, or record its states with "
    "render=Replay.mujoco(), which serves MuJoCo, mjlab and Isaac Lab, or with Replay(draw)."
)


def name_lone_image(images: Images, cameras: NamedCameras, entry_keys: Sequence[Key]) -> Images:
    """Give an image that has no name to the first camera that is not an entry."""
    if () not in images or not cameras:
        return images
    keys = [camera.key for _, camera in cameras]
    key = next((key for key in keys if key not in entry_keys), keys[0])
    return {key_parts(key): images[()]}


def check_render_mode(env: object, mode: object, example: str) -> None:
    """Raise an error if `render()` gives no image in this mode. `example` shows one that does."""
    if mode is None and is_isaac_lab(env):  # version 3 has no picture in any mode
        raise ValueError(NO_IMAGE)
    if mode in (None, "human", "ansi") or str(mode).endswith("_list"):
        raise ValueError(
            f"The recorder needs render(), but the env's render_mode is {mode!r}. Build it with a "
            f"mode that returns an image, as in {example}. MuJoCo's envs and mjlab need none with "
            "render=Replay.mujoco()."
        )
