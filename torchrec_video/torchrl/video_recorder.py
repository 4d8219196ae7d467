"""`VideoRecorder`: TorchRL's class of that name, on this package's streaming core."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

import torchrl  # noqa: F401  First, as that makes `RecorderBase` a transform.
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrec_video._checks import plain, positive, switch, whole
from torchrec_video.compose.camera import Key, parse_cameras
from torchrec_video.compose.layout import MAX_SIDE
from torchrec_video.deliver.destinations import make_destination
from torchrec_video.deliver.loggers.base import LoggerDestination
from torchrec_video.encode.encoding import VIDEO_FORMATS
from torchrec_video.handle import Handle
from torchrec_video.recorder_base import RecorderBase
from torchrec_video.recording import Recording
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.triggers import Schedule
from torchrec_video.torchrl.drop_in import DropIn
from torchrec_video.torchrl.internals import all_done, animate


class _GivenLogger(NamedTuple):
    """The logger as it was given. In a tuple, one that is an `nn.Module` becomes no submodule."""

    logger: object
    video_kwargs: dict[str, object]


def _option(name: str) -> Any:
    """Return a property for a field of the `DropIn`, which all clones share."""
    return property(
        lambda self: getattr(self._drop_in, name),
        lambda self, value: setattr(self._drop_in, name, value),
    )


def _refuse_change(recorder: object, value: object) -> NoReturn:
    raise AttributeError(
        "Frames stream to the logger, so for another one make a new VideoRecorder."
    )


class VideoRecorder(RecorderBase):
    """A drop-in for `torchrl.record.VideoRecorder`, which streams instead of holding its frames.

    >>> env.append_transform(VideoRecorder(logger, "eval/video"))  # doctest: +SKIP
    >>> env.rollout(500, policy)  # doctest: +SKIP
    >>> env.transform.dump(step=frames)  # doctest: +SKIP

    The same frames, names and steps reach the logger, with these differences:

    - Float pixels are scaled, where the original casts them to black.
    - At a masked reset, and where a terminal picture is withheld, each env shows its last true
      picture instead of a stale or black one.
    - Several `in_keys` go side by side, where the original interleaves them in time.
    - Frames that no dump took are logged when the recorder or the program ends.
    - `obs` and `to_animation` read the frames back from the disk. That finishes an MP4, so later
      frames go into a second video.
    - Replacing `logger`, `video_kwargs` or `_apply_transform` is an error.

    Args:
        logger: A TorchRL logger or service, any object with `log_video`, or `None`.
        tag: The video's name.
        in_keys: The entries to record, side by side. The default is `["pixels"]`.
        skip: Keep every skip-th reset or step. The default is 2 for an unbatched env, else 1.
        center_crop: The side of a square to keep.
        make_grid: Tile a batch, instead of playing its images in turn. The default in an env.
        out_keys: Entries that get the pixels too.
        fps: The default is the logger's.
        max_frames: Frames past this many are dropped, until the next dump.
        dump_on_done: Dump whenever all envs are done.
        **kwargs: Go to the logger's `log_video`.
    """

    tag = _option("tag")
    center_crop = _option("center_crop")
    max_frames = _option("max_frames")
    dump_on_done = _option("dump_on_done")
    count = _option("count")
    iter = _option("iter")
    # The inherited properties `skip` and `make_grid` use these two.
    _skip = _option("skip")
    _make_grid = _option("make_grid")
    logger = property(lambda self: self._given.logger, _refuse_change)
    video_kwargs = property(lambda self: MappingProxyType(self._given.video_kwargs), _refuse_change)

    def __init__(
        self,
        logger: Any,
        tag: str | None,
        in_keys: Sequence[Key] | None = None,
        skip: int | None = None,
        center_crop: int | None = None,
        make_grid: bool | None = None,
        out_keys: Sequence[Key] | None = None,
        fps: int | None = None,
        max_frames: int | None = None,
        dump_on_done: bool = False,
        **kwargs: Any,
    ) -> None:
        if callable(getattr(logger, "client", None)):
            logger = logger.client()
        in_keys = ["pixels"] if in_keys is None else plain(in_keys)
        if isinstance(in_keys, tuple):  # here that is several keys, and not a nested one
            in_keys = list(in_keys)
        cameras = parse_cameras(in_keys)
        if skip is not None:
            skip = whole("skip", skip)
        center_crop = whole("center_crop", center_crop) if center_crop else None
        if make_grid is not None:
            make_grid = switch("make_grid", make_grid)
        if max_frames is not None:
            max_frames = whole("max_frames", max_frames)
        dump_on_done = switch("dump_on_done", dump_on_done)
        if fps is None:
            fps = getattr(logger, "video_fps", 30)
        else:
            kwargs["fps"] = fps
        place = logger
        format = kwargs.get("format", "mp4")
        if not _can_stream_to(logger, format, kwargs):
            place = _OwnLogVideo(logger, kwargs)
            format = "mp4"
        settings = Settings(
            places=(place,),
            tag=tag or "video",
            cameras=cameras,
            max_size=MAX_SIDE,
            schedule=Schedule(),
            fps=positive("fps", fps),
            format=format,
            step="dump",
            uses_loggers_fps=False,
        )
        recording = Recording(settings)
        drop_in = DropIn(recording, tag, skip, center_crop, make_grid, max_frames, dump_on_done)
        super().__init__(Handle(recording, drop_in.listen))
        self._drop_in = drop_in
        self.in_keys = [camera.key for _, camera in cameras]
        self.out_keys = list(self.in_keys if out_keys is None else plain(out_keys))
        self._given = _GivenLogger(logger, kwargs)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_apply_transform" in vars(cls):
            raise TypeError(
                "This VideoRecorder would never call your _apply_transform. Change the pixels in "
                "an earlier transform, and name its result in in_keys=."
            )

    @property
    def obs(self) -> Sequence[Tensor]:
        """The uint8 `[3, H, W]` frames since the last dump. Using one reads them from the disk.

        An MP4 must be finished for that, so frames that follow go into a second video.
        """
        return _Frames(self._drop_in)

    @obs.setter
    def obs(self, frames: Sequence[Tensor]) -> None:
        if len(frames):
            raise ValueError(
                "obs can only be set to [], which drops the frames since the last dump."
            )
        self._drop_in.drop_frames()

    def to_animation(
        self,
        *,
        title: str | None = None,
        interval: int = 50,
        repeat_delay: int = 1000,
        clear: bool = False,
    ) -> Any:
        """Return the frames of `obs` as a Matplotlib animation. `clear` then drops them."""
        animation = animate(
            list(self.obs), title=title, interval=interval, repeat_delay=repeat_delay
        )
        if clear:
            self.obs = []
            self.count = 0
        return animation

    def dump(self, suffix: str | None = None, step: int | None = None) -> None:
        """Log the frames since the last dump as `tag_suffix`, at `step` or the number of dumps."""
        step = self.iter if step is None else whole("step", step, 0)
        self.iter += 1
        try:
            tag = self.tag or "video"
            if suffix is not None:
                tag = f"{tag}_{suffix}"
            self._recording.dump(None, step, tag)
        finally:
            self.count = 0
            self._drop_in.start_video()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Record the images in `tensordict`, of any batch size."""
        in_env = self._env() is not None
        self._recording.turns.record(self._drop_in.add_stored, tensordict, in_env, is_live=False)
        return self._copy_to_out_keys(tensordict)

    _call = forward

    def _apply_transform(self, observation: Tensor) -> Tensor:
        self.forward(TensorDict(dict.fromkeys(self.in_keys, observation)))
        return observation

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return self._copy_to_out_keys(super()._reset(tensordict, tensordict_reset))

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        super()._step(tensordict, next_tensordict)
        if self.dump_on_done and all_done(self, next_tensordict):
            self.dump()
        return self._copy_to_out_keys(next_tensordict)

    def _copy_to_out_keys(self, data: TensorDictBase) -> TensorDictBase:
        for source, copy in zip(self.in_keys, self.out_keys, strict=True):
            if copy != source:
                data.set(copy, data.get(source))
        return data


def _can_stream_to(logger: object, format: str, options: Mapping[str, object]) -> bool:
    """Say whether this package has a destination for the logger that can follow these options."""
    if logger is None:
        return False
    if not options.keys() <= {"fps", "format"}:
        return False  # only the logger's own method knows what its other arguments mean
    if format not in (*VIDEO_FORMATS, "gif"):
        return False
    return type(make_destination(logger, "video", format)) is not LoggerDestination


class _Frames(Sequence[Tensor]):
    """The sequence that `obs` gives. Its length is known without reading anything."""

    def __init__(self, drop_in: DropIn) -> None:
        self._drop_in = drop_in

    def __len__(self) -> int:
        return self._drop_in.frames

    def __getitem__(self, index: Any) -> Any:
        return self._frames[index]

    def __eq__(self, other: object) -> bool:
        if other == []:
            return len(self) == 0
        return NotImplemented

    def clear(self) -> None:
        self._drop_in.drop_frames()

    @functools.cached_property
    def _frames(self) -> list[Tensor]:
        return [frame for video in self._drop_in.recording.read_undumped() for frame in video]


class _OwnLogVideo:
    """A logger that calls another's `log_video` with just the arguments that TorchRL would."""

    def __init__(self, logger: Any, options: Mapping[str, object]) -> None:
        self._logger = logger
        self._options = options

    def log_video(self, name: str, video: Tensor, step: int, fps: float) -> None:
        if self._logger is not None:
            self._logger.log_video(name=name, video=video, step=step, **self._options)
