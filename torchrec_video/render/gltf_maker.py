"""The function of the process that makes glTF files. It needs no OpenGL."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchrec_video.render.gltf_files import ClipFile, GltfModel, scene_file
from torchrec_video.render.posed_shapes import posed_model
from torchrec_video.render.posing import CannotDraw
from torchrec_video.simulators.scene import View, load_scene
from torchrec_video.stored.states import Described, StoredStates, load_numbers, scenes_in

_KEPT_MODELS = 5


class SceneRequest(NamedTuple):
    """Asks for the scene of a model."""

    model: Path
    described: Described


class ClipRequest(NamedTuple):
    """Asks for a clip's poses, or with `is_whole` for a file that has its scene too."""

    numbers: Path
    recipe: dict[str, Any]
    models: Sequence[Path]  # one for each of the recipe's scenes
    envs: Sequence[int]
    frames: int
    fps: float
    is_whole: bool = False
    choices: View = {}  # noqa: RUF012


class GltfMaker:
    """Answers each request with a file's bytes, as uint8."""

    def __init__(self) -> None:
        self._models: dict[str, GltfModel] = {}  # the one that was used last comes last

    def __call__(self, request: SceneRequest | ClipRequest) -> np.ndarray:
        if isinstance(request, SceneRequest):
            return np.frombuffer(scene_file(self._model(*request, {})), np.uint8)
        try:
            numbers = load_numbers(request.numbers)
            states = StoredStates(numbers, request.recipe, request.frames, request.numbers.name)
        except ValueError as error:
            raise CannotDraw(str(error)) from None
        scenes = scenes_in(request.recipe)

        def model_of(scene: int) -> GltfModel:
            return self._model(request.models[scene], scenes[scene], request.choices)

        file = ClipFile(states, request.fps, model_of, request.is_whole)
        return np.frombuffer(file.to_bytes(request.envs), np.uint8)

    def _model(self, file: Path, described: Described, choices: View) -> GltfModel:
        key = repr((file, described["view"], choices))
        if (model := self._models.pop(key, None)) is None:
            try:
                model = GltfModel(
                    posed_model(load_scene(file.parent, described).seen_with(choices))
                )
            except FileNotFoundError as error:
                raise CannotDraw(str(error)) from None
            import mujoco

            mujoco.set_mju_user_warning(lambda text: None)  # or it writes a log into the folder
        self._models[key] = model
        if len(self._models) > _KEPT_MODELS:
            del self._models[next(iter(self._models))]
        return model
