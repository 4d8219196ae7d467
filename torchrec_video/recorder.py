"""`Recorder`: its options and public methods."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn

from tensordict import TensorDictBase

from torchrec_video._checks import one_of, plain, positive, switch, whole
from torchrec_video.adapters.loops import add
from torchrec_video.adapters.loops.rollout import add_rollout
from torchrec_video.adapters.loops.wrap import wrap
from torchrec_video.adapters.torchrl.stored import record_stored
from torchrec_video.clip import Clip
from torchrec_video.compose.camera import Camera, Key
from torchrec_video.compose.layout import Grid
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.deliver.filenames import parse_filename
from torchrec_video.deliver.retention import Keep
from torchrec_video.encode.encoding import USER_FORMATS, Encoding
from torchrec_video.recording import Recording
from torchrec_video.sidecar import is_replaced
from torchrec_video.states.replay import Replay
from torchrec_video.states.settings import check_replay, parse_pictures
from torchrec_video.timeline.data import parse_data
from torchrec_video.timeline.events import Event, parse_events
from torchrec_video.timeline.info import InfoSpec, parse_info
from torchrec_video.timeline.labels import parse_labels
from torchrec_video.timeline.settings import (
    Settings,
    parse_envs,
    parse_keep,
    parse_overlays,
    parse_places,
    parse_step,
    parse_success,
    parse_values,
)
from torchrec_video.timeline.triggers import Schedule, Trigger, parse_trigger
from torchrec_video.transform import Handle, RecordingTransform


class Recorder(RecordingTransform):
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
        render: Call the env's `render()`, or this function of the base env, on captured steps only.
            A `Replay` records states instead, and draws only the clips that are kept.
        envs: The sub-envs to record: the first n, or a sequence of indices. The default is all.
        layout: `"grid"`, `"horizontal"`, `"vertical"` or a `Grid`.
        max_size: A canvas with a longer side is scaled down to fit this.
        overlays: Any of `Label`, `Outcome`, `Plot`, `Bars`, `Heatmap`, `Text` and `Draw`.
        episode_trigger: Opens a clip on an episode's reset frame: a predicate on its number, a
            period, `"reset"` for the episodes that a full reset begins, or False for never. With
            neither trigger, everything is recorded.
        step_trigger: Likewise, on the frame that a step produces.
        video_length: The frames in a clip. By default a triggered clip ends with its episode.
        per_episode: A clip for each episode of each sub-env, instead of one grid.
        per_camera: A clip for each camera.
        keep: Sees each finished `Clip`, on a background thread. What it refuses is neither
            kept nor logged. Also a `Keep`, or a list of such functions and one `Keep`.
        skip: Keep a clip's frames 0, skip, 2 * skip and so on, and an episode's last.
        fps: The default plays in simulated time: the env's `render_fps` or control rate over
            its action repeats, else 30, divided by `skip`.
        format: `"mp4"`, `"webm"`, `"gif"`, or `"png"` for a folder of numbered frames.
        encoding: An `Encoding` for MP4 and WebM.
        step: Where `Clip.step` comes from: a function that is called as a clip opens, `"frames"`
            for steps times the batch size, or `"dump"` for the next dump's step.
        info: Names for `Clip.info`, each with a key that is read at the clip's last step, or a
            function that is called then.
        event_trigger: An `Event`, or a list of them. Alone, nothing else is recorded.
        data: Keys, or patterns with `*`, whose values are saved for each frame. See `Clip.data`.
        success: A key, or a function of the step's results, that is true for an env that succeeds.
        filename: A template for finished clips' names, such as `"seed{seed}_{success}"`.
        values: A function of the base env that gives a mapping of arrays, envs first. They join the
            step's results, as the env's `terms` do where an option names them.
        labels: Names for the elements of vectors, as in `{"action": ["hip", "knee"]}`.
    """

    def __init__(
        self,
        to: Any = "videos",
        tag: str = "video",
        *,
        in_keys: Key | Camera | Sequence[Key | Camera] | Mapping[str, Key | Camera] | None = None,
        render: bool | Callable[[Any], Any] | Replay = False,
        envs: int | Sequence[int] | None = None,
        layout: Literal["grid", "horizontal", "vertical"] | Grid = "grid",
        max_size: int = 4096,
        overlays: Overlay | Sequence[Overlay] = (),
        episode_trigger: Trigger | int | Literal["reset"] | None = None,
        step_trigger: Trigger | int | None = None,
        video_length: int | None = None,
        per_episode: bool = False,
        per_camera: bool = False,
        keep: Callable[[Clip], bool] | Keep | Sequence[Callable[[Clip], bool] | Keep] | None = None,
        skip: int = 1,
        fps: float | None = None,
        format: Literal["mp4", "webm", "gif", "png"] = "mp4",
        encoding: Encoding | None = None,
        step: Callable[[], int] | Literal["frames", "dump"] | None = None,
        info: InfoSpec | None = None,
        event_trigger: Event | Sequence[Event] | None = None,
        data: Key | Sequence[Key] = (),
        success: Key | Callable[[Any], Any] | None = None,
        filename: str | None = None,
        values: Callable[[Any], Mapping[str, Any]] | None = None,
        labels: Mapping[Key, Sequence[str]] | None = None,
    ) -> None:
        layout, encoding = plain(layout), plain(encoding)
        if not isinstance(layout, Grid):
            one_of("layout, unless it is a Grid,", layout, ("grid", "horizontal", "vertical"))
        one_of("format", format, USER_FORMATS)
        events = parse_events(event_trigger)
        has_trigger = episode_trigger is not None or step_trigger is not None
        schedule = Schedule(
            episode_trigger=parse_trigger("episode_trigger", episode_trigger),
            step_trigger=parse_trigger("step_trigger", step_trigger),
            continuous=not (has_trigger or events),
            has_history=bool(events),
            opens_at_full_reset=isinstance(episode_trigger, str),
            video_length=None if video_length is None else whole("video_length", video_length),
            per_episode=switch("per_episode", per_episode),
            skip=whole("skip", skip),
        )
        rules = parse_keep(keep)
        if schedule.only_events:  # their clips are of one env anyway
            _warn_if_only_events_are_ranked(schedule, rules["retention"])
            schedule = dataclasses.replace(schedule, per_episode=False)
        settings = Settings(
            places=parse_places(to),
            tag=tag,
            **parse_pictures(in_keys, render),
            envs=parse_envs(envs),
            layout=layout,
            max_size=whole("max_size", max_size),
            overlays=parse_overlays(overlays),
            schedule=schedule,
            per_camera=switch("per_camera", per_camera),
            events=events,
            **rules,
            fps=None if fps is None else positive("fps", fps),
            format=format,
            step=parse_step(step),
            info=parse_info(info),
            data=parse_data(data),
            success=parse_success(success),
            values=parse_values(values),
            labels=parse_labels(labels),
            filename=parse_filename(filename, parse_info(info), format),
            encoding=Encoding() if encoding is None else encoding,
        )
        if settings.replay:
            check_replay(settings)
        super().__init__(Handle(Recording(settings)))

    @property
    def enabled(self) -> bool:
        """Set it to False to pause capture. Steps and episodes are still counted."""
        return self._recording.progress.enabled

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        if isinstance(enabled, str):
            raise TypeError(f"enabled must be True or False, got the text {enabled!r}.")
        self._recording.progress.enabled = bool(enabled)

    def start(self, suffix: str | None = None, *, length: int | None = None) -> None:
        """Open a clip on the next frame, whatever the triggers say.

        With an `Event`, the clip is a grid of up to 64 envs that begins with their history.
        Without one, the open clips of `episode_trigger="reset"` answer the call, and stay whole.

        Args:
            suffix: Joins its tag.
            length: Its frames, not counting those from the past. A grid then runs across the ends
                of episodes.
        """
        self._recording.start(
            None if suffix is None else str(suffix),
            None if length is None else whole("length", length),
        )

    def dump(self, suffix: str | None = None, step: int | None = None) -> list[Clip]:
        """End the open clips, wait for delivery, and return all clips since the last dump.

        Recording goes on afterwards. Any thread may call this. In `keep`, a logger, or a signal
        handler that interrupted the recorder, it returns `[]` and takes effect a moment later.

        Args:
            suffix: Joins the tag of the open clips, as `tag_suffix`.
            step: The step that they are logged at.
        """
        clips = self._recording.dump(
            None if suffix is None else str(suffix),
            None if step is None else whole("step", step, 0),
        )
        settings = self._recording.settings
        if settings.filename and settings.retention:  # another rank may take a deleted clip's name
            return [clip for clip in clips if not is_replaced(clip)]
        return clips

    def add(
        self,
        frames: Any,
        *,
        reward: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        first: Any = None,
        values: Mapping[str, Any] | None = None,
        policy_values: Mapping[str, Any] | None = None,
    ) -> None:
        """Record one step, or one reset, of any loop.

        >>> recorder.add(envs.render)  # after a reset  # doctest: +SKIP
        >>> recorder.add(envs.render, reward=reward, terminated=done)  # doctest: +SKIP

        Until a reward or flag has been given, each call is one frame of an endless episode. After
        that, a call with neither is a reset. Tensors, arrays and DLPack objects all serve.

        Args:
            frames: One image, a batch, a list with an image for each env, a mapping of cameras, or
                a function that returns one of these and is called only when a picture is needed.
            reward: One for each env. Its length, or that of the flags, is the batch size.
            terminated: A flag for each env.
            truncated: Likewise.
            first: The envs whose picture opens an episode. The default is those that ended on the
                call before. For an env that resets within the step, pass `terminated | truncated`.
            values: This step's other results by name, for overlays, events and `info`.
            policy_values: What the policy made of the previous call's frames, shown on those.
        """
        recording = self._handle.recording
        recording.record(
            add.add, recording, frames, reward, terminated, truncated, first, values, policy_values
        )
        recording.after_step()

    def add_rollout(
        self,
        frames: Any,
        *,
        reward: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        first: Any = None,
        values: Mapping[str, Any] | None = None,
        policy_values: Mapping[str, Any] | None = None,
    ) -> None:
        """Record many steps at once, such as those of a `jax.lax.scan`.

        >>> recorder.add_rollout(qpos, reward=reward, terminated=done, first=done)  # doctest: +SKIP

        It takes what `add` takes with time first, as `[steps, envs, ...]`, and equals one call of
        `add` for each step. The next rollout carries on where this one ends.
        """
        call = add.Call(frames, reward, terminated, truncated, first, values, policy_values)
        add_rollout(self._handle.recording, call)

    def note(self, **values: Any) -> None:
        """Give the policy's values for the picture that it just saw, before a wrapped env steps.

        >>> recorder.note(value=critic(observation))  # doctest: +SKIP

        Overlays and `data=` can then name them. Each has a row for each env.
        """
        self._recording.notes.update(values)

    def wrap(self, env: Any) -> Any:
        """Return `env` in a wrapper that records it, and changes nothing that it returns.

        >>> envs = Recorder("videos").wrap(gymnasium.make_vec(...))  # doctest: +SKIP

        Pictures come from `render()`, unless `in_keys` names entries of the observation. The values
        for overlays, events and `info` are the env's info, `"observation"` and `"action"`.

        Args:
            env: One env or a batch, of Gymnasium, Stable-Baselines3, TorchRL, PettingZoo, Isaac
                Lab, mjlab, ManiSkill, rsl_rl, envpool or any library that steps as they do.
        """
        return wrap(env, self)

    @property
    def skip(self) -> int:
        return self._recording.settings.schedule.skip

    @property
    def make_grid(self) -> bool:
        return not self._recording.settings.schedule.per_episode

    def to_animation(self, **options: Any) -> NoReturn:
        """A `Recorder` holds no frames. In a notebook, the clips that `dump` returns play."""
        raise NotImplementedError(
            "A Recorder holds no frames to animate. Display a Clip that dump() returns, read it "
            "with Clip.frames(), or use torchrec_video.VideoRecorder."
        )

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Record stored transitions. Time is the dimension named "time", else the last."""
        if not hasattr(tensordict, "batch_size"):
            raise TypeError(
                f"A Recorder records TensorDicts, got {type(tensordict).__name__}. "
                "For plain frames use recorder.add."
            )
        record_stored(self._recording, tensordict, self._handle.hooks.specs)
        return tensordict


def _warn_if_only_events_are_ranked(schedule: Schedule, keep: Keep | None) -> None:
    if schedule.per_episode and keep and (keep.best or keep.worst):
        warnings.warn(
            "With event_trigger= and no other trigger, per_episode=True records no episodes, so "
            "Keep ranks only the events' clips, such as the falls. For both, use two recorders: "
            "Recorder(to, 'episodes', per_episode=True, keep=Keep(best=1, worst=1)) and "
            "Recorder(to, 'events', event_trigger=..., keep=Keep(last=20)).",
            stacklevel=3,
        )
