"""The transform: its options, its public methods and TorchRL's hooks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import torch
from tensordict import TensorDictBase
from torchrl.envs import Transform

from torchrec_video._checks import one_of, plain, positive, switch, whole
from torchrec_video.adapters.async_pool import refuse_async_steps
from torchrec_video.adapters.stored import record_stored
from torchrec_video.clip import Clip
from torchrec_video.compose.camera import Camera, Key, parse_cameras
from torchrec_video.compose.layout import Grid
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.encode.encoding import Encoding
from torchrec_video.encode.formats import USER_FORMATS
from torchrec_video.handle import Handle
from torchrec_video.recording import Recording, Stats
from torchrec_video.schedule.triggers import Schedule, Trigger, parse_trigger, picklable
from torchrec_video.settings import Settings, parse_envs, parse_overlays, parse_places


class Recorder(Transform):
    """Records an env's pixels as video, in the background, and changes nothing in the env.

    >>> env = ParallelEnv(16, make_env).append_transform(Recorder("videos"))  # doctest: +SKIP
    >>> env.rollout(500, policy, break_when_any_done=False)  # doctest: +SKIP
    >>> env.close()  # videos/ holds a 4x4 grid as an MP4  # doctest: +SKIP

    Pixels are gray, RGB or RGBA, channels first or last, of any real dtype and on any device.
    Called on a stored rollout, the recorder records it and returns it unchanged.

    Args:
        to: A folder, a logger, a `Window`, or a list of these.
        tag: The files' stem and the logger's key. It may hold "/".
        in_keys: A key or `Camera`, a list of them, or a mapping from names to them. The default
            is `"pixels"`, or with `render=True` all that is rendered.
        render: Call the env's `render()`, on captured steps only.
        envs: The sub-envs to record: the first n, or a sequence of indices. The default is all.
        layout: `"grid"`, `"horizontal"`, `"vertical"` or a `Grid`.
        max_size: A canvas with a longer side is scaled down to fit this.
        overlays: Any of `Label`, `Outcome` and `Plot`.
        episode_trigger: Opens a clip on an episode's reset frame: a predicate on its number, a
            period, or False for never. With neither trigger, everything is recorded.
        step_trigger: Likewise, on the frame that a step produces.
        video_length: The frames in a clip. By default a triggered clip ends with its episode.
        per_episode: A clip for each episode of each sub-env, instead of one grid.
        per_camera: A clip for each camera.
        keep: Sees each finished `Clip`, on a background thread. What it refuses is neither
            kept nor logged.
        skip: Keep a clip's frames 0, skip, 2 * skip and so on, and an episode's last.
        fps: The default plays in simulated time: the env's `render_fps` or control rate over
            its action repeats, else 30, divided by `skip`.
        format: `"mp4"`, `"webm"`, `"gif"`, or `"png"` for a folder of numbered frames.
        encoding: An `Encoding` for MP4 and WebM.
    """

    def __init__(
        self,
        to: Any = "videos",
        tag: str = "video",
        *,
        in_keys: Key | Camera | Sequence[Key | Camera] | Mapping[str, Key | Camera] | None = None,
        render: bool = False,
        envs: int | Sequence[int] | None = None,
        layout: Literal["grid", "horizontal", "vertical"] | Grid = "grid",
        max_size: int = 4096,
        overlays: Overlay | Sequence[Overlay] = (),
        episode_trigger: Trigger | int | None = None,
        step_trigger: Trigger | int | None = None,
        video_length: int | None = None,
        per_episode: bool = False,
        per_camera: bool = False,
        keep: Callable[[Clip], bool] | None = None,
        skip: int = 1,
        fps: float | None = None,
        format: Literal["mp4", "webm", "gif", "png"] = "mp4",
        encoding: Encoding | None = None,
    ) -> None:
        super().__init__()
        layout, encoding = plain(layout), plain(encoding)
        if not isinstance(layout, Grid):
            one_of("layout, unless it is a Grid,", layout, ("grid", "horizontal", "vertical"))
        one_of("format", format, USER_FORMATS)
        if keep is not None and not callable(keep):
            raise TypeError(f"keep must be a function from a Clip to a bool, got {keep!r}.")
        schedule = Schedule(
            episode_trigger=parse_trigger("episode_trigger", episode_trigger),
            step_trigger=parse_trigger("step_trigger", step_trigger),
            continuous=episode_trigger is None and step_trigger is None,
            video_length=None if video_length is None else whole("video_length", video_length),
            per_episode=switch("per_episode", per_episode),
            skip=whole("skip", skip),
        )
        settings = Settings(
            places=parse_places(to),
            tag=tag,
            cameras=parse_cameras(in_keys),
            render=switch("render", render),
            envs=parse_envs(envs),
            layout=layout,
            max_size=whole("max_size", max_size),
            overlays=parse_overlays(overlays),
            schedule=schedule,
            per_camera=switch("per_camera", per_camera),
            keep=None if keep is None else picklable(keep),
            fps=None if fps is None else positive("fps", fps),
            format=format,
            encoding=Encoding() if encoding is None else encoding,
        )
        # TorchRL clones transforms all the time, and clones share this one member.
        self._handle = Handle(Recording(settings))

    @property
    def enabled(self) -> bool:
        """Set it to False to pause capture. Steps and episodes are still counted."""
        return self._recording.progress.enabled

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        if isinstance(enabled, str):
            raise TypeError(f"enabled must be True or False, got the text {enabled!r}.")
        self._recording.progress.enabled = bool(enabled)

    @property
    def stats(self) -> Stats:
        """The finished `clips`, their `frames`, and the `seconds_waited` by the env."""
        return self._recording.stats()

    def flush(self) -> None:
        """Wait until the queued frames are encoded and the ended clips delivered. It ends none."""
        self._recording.flush()

    def start(self, suffix: str | None = None) -> None:
        """Open a clip on the next frame, whatever the triggers say. `suffix` joins its tag."""
        self._recording.start(None if suffix is None else str(suffix))

    def dump(self, suffix: str | None = None, step: int | None = None) -> list[Clip]:
        """End the open clips, wait for delivery, and return all clips since the last dump.

        Recording goes on afterwards. Any thread may call this. In `keep`, a logger, or a signal
        handler that interrupted the recorder, it returns `[]` and takes effect a moment later.

        Args:
            suffix: Joins the tag of the open clips, as `tag_suffix`.
            step: The step that they are logged at.
        """
        return self._recording.dump(
            None if suffix is None else str(suffix),
            None if step is None else whole("step", step, 0),
        )

    def close(self) -> None:
        """Finish all clips and free the threads and buffers. A later step starts a new clip."""
        self._recording.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        settings = self._recording.settings
        places = [str(p) if hasattr(p, "__fspath__") else type(p).__name__ for p in settings.places]
        return f"Recorder(to={places}, tag={settings.tag!r})"

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Record stored transitions. Time is the dimension named "time", else the last."""
        if not hasattr(tensordict, "batch_size"):
            raise TypeError(
                f"A Recorder records TensorDicts, got {type(tensordict).__name__}. "
                "For plain frames use encode_video."
            )
        record_stored(self._recording, tensordict, self._handle.hooks.specs)
        return tensordict

    def set_container(self, container: Any) -> None:
        super().set_container(container)
        refuse_async_steps(self._env())

    def transform_output_spec(self, output_spec: Any) -> Any:
        # The specs at this point of the chain. Asking `parent` for them can reset the env.
        self._handle.hooks.specs.output_spec = output_spec
        if (env := self._env()) is not None:
            self._handle.compiled.env = weakref.ref(env)
        return output_spec.clone()

    @property
    def _recording(self) -> Recording:
        return self._handle.recording

    def _hook(self, name: str, *data: TensorDictBase | None) -> None:
        if torch.compiler.is_compiling():
            self._handle.compiled.trace(self._eager_hook, name, data)
        else:
            self._eager_hook(name, *data)

    def _eager_hook(self, name: str, *data: TensorDictBase | None) -> None:
        self._handle.hooks.run(name, self._env(), *data)

    def _env(self) -> Any:
        try:
            return self.container
        except ValueError:  # a Compose that is in no env
            return None

    def _reset_env_preprocess(self, tensordict: TensorDictBase | None) -> TensorDictBase | None:
        self._hook("before_reset", tensordict)
        return tensordict

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self._hook("reset", tensordict, tensordict_reset)
        return tensordict_reset

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._hook("before_step", tensordict)
        return tensordict

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        self._hook("step", tensordict, next_tensordict)
        return next_tensordict

    def _post_step_mdp_hooks(
        self, tensordict: TensorDictBase, tensordict_: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        if self._recording.settings.counts_episodes:
            self._hook("after_step", tensordict.get("next"))
        return tensordict, tensordict_

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        steps, episodes = self._recording.counters()
        destination[f"{prefix}counters"] = torch.tensor([steps, *episodes], device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        # A checkpoint from before the recorder was added has no counters, and still loads.
        if (counters := state_dict.get(f"{prefix}counters")) is not None:
            steps, *episodes = counters.tolist()
            self._recording.restore(steps, episodes)
