"""`Recorder`: its options and public methods."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from torchrec_video._checks import one_of, plain, positive, switch, whole
from torchrec_video.compose.camera import Camera, Key
from torchrec_video.compose.layout import Grid
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.deliver.filenames import parse_filename
from torchrec_video.deliver.retention import Keep
from torchrec_video.encode.encoding import USER_FORMATS, Encoding
from torchrec_video.handle import Handle
from torchrec_video.loops import add
from torchrec_video.loops.rollout import add_rollout
from torchrec_video.loops.wrap import wrap
from torchrec_video.options import (
    parse_data,
    parse_envs,
    parse_events,
    parse_info,
    parse_keep,
    parse_labels,
    parse_overlays,
    parse_places,
    parse_step,
    parse_success,
    parse_trigger,
    parse_values,
)
from torchrec_video.recorder_base import RecorderBase
from torchrec_video.recording import Recording
from torchrec_video.states.replay import Replay
from torchrec_video.states.settings import check_replay, parse_pictures
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.sidecar import is_replaced
from torchrec_video.timeline.events import Event
from torchrec_video.timeline.info import InfoSpec
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.triggers import Schedule, Trigger

if TYPE_CHECKING:
    from tensordict import TensorDictBase


class Recorder(RecorderBase):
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
            function that is called then. The keys are also factors of `read_episodes`.
        event_trigger: An `Event`, or a list of them. Alone, nothing else is recorded.
        data: Keys, or patterns with `*`, whose values are saved for each frame. See `Clip.data`.
        success: A key, or a function of the step's results, that is true for an env that succeeds.
        filename: A template for finished clips' names, such as `"seed{seed}_{success}"`.
        values: A function of the base env that gives a mapping of arrays, envs first. They join the
            step's results, as the env's `terms` do.
        labels: Names for the elements of vectors, as in `{"action": ["hip", "knee"]}`.

    Notes:
        Frame rate. The control rate comes from `control_timestep()`, `step_dt` or `dt`. The action
        repeats are TorchRL's `frame_skip=` and any `FrameSkipTransform` before the recorder. A
        logger whose `video_fps` differs from its default gets its copy at that rate. With no
        trigger, `skip` keeps counting across the cuts of `video_length`.

        Info. A value is a number, a bool, text or a list of up to 256 of them. A grid reads a key
        from its first env. A key that the step lacks is left out, with one warning. In `filename`,
        `Keep(by=)`, conditions and sorting, `success` and `seed` mean the entry of `info` where a
        clip has one.

        File names. Each part of the tag, the suffix and a camera's name are cut to 56 bytes, and an
        event's name to 24, but stay whole in the sidecar. Control characters, backslashes,
        `<>:"|?*` and parts made only of dots become `_`. Only the tag's `/` makes subfolders. A
        clip gets its `filename` once it is finished, in the tag's folder. Its values are cleaned
        likewise, a name that is or was taken gets a number, and an unknown field is an error at
        once.

        Loggers. Several clips under one key and step become `key_2`, `key_3` and so on in
        TensorBoard, CSV, MLflow and Trackio. A prefixed logger keeps its prefix. With
        `format="png"`, a logger that takes the file gets a GIF. Clips that a failed or finished
        logger did not take stay in the temporary folder, up to 256 MiB in all, and past that an
        error says so. A wandb run's logging is wrapped, so that your threads and the recorder's
        take turns. TensorBoard's checksum, a slow Python loop, is replaced with a compiled one.

        Success. A number counts if it is not zero. In the success rate, a grid counts for its first
        env, and where several recorders in a run have results, each tag gets a rate. A sidecar with
        no `episode_id` is matched to its episode by rank, worker, env, episode, seed and order.

        TorchRL's resets. The terminal picture is withheld by `AutoResetEnv` and native autoreset;
        in Gymnasium's `SAME_STEP` mode for a dict observation or `render=True`; and in `NEXT_STEP`
        mode if all sub-envs end at once with no `render=True`. There the step that only resets is
        not counted. A vector env inside a SerialEnv or ParallelEnv is taken to be in `SAME_STEP`.

        TorchRL's steps. In a grid, each step adds one frame. A plain `reset()`, and any reset of an
        unbatched env, adds one once a step follows. A reset by a mask adds none, and an env that a
        step skips repeats its picture. A `FrameSkipTransform` after the recorder gives several
        frames for each action. With `per_episode`, a step trigger opens no clip for an env whose
        only picture on that step is its next episode's. An `AsyncEnvPool`'s async steps skip the
        transforms around it, so they are an error: put a recorder inside each of its envs.

        Threads. Every method can be called from any thread. Such a call waits for the recorder's
        part of a step, which includes `render()`, so do not make it while holding a lock that
        `render()` needs. Each logger has a thread of its own, and gets the clips in the order that
        they ended, or were drawn.

        Callbacks. In `keep`, a logger, a trigger or a signal handler, the calls that record may
        raise: `add`, `add_rollout`, a step of the env and `recorder(stored)`. Other calls there may
        be deferred to the end of the current or next step. A deferred `flush` does nothing, and
        `stats` and `state_dict` lack the steps that are still on a GPU.

        Copies. TorchRL's clones share one recording. A pickled, deep-copied or forked recorder has
        the same settings, no open clip, and counters at zero. Lambdas survive pickling, and a
        logger does if it can be pickled itself.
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

        `length` or `video_length` counts the frames from the call on. Without either, the clip ends
        with its episode, and one that `torchrec-video record` asked for also after 1,800 frames. A
        `keep` function judges it like any other clip.

        That command touches the file `RECORD`, which stays, so touch it again for another clip. The
        recorder makes its folder at the first step, and ignores a request that is older than
        itself.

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
        The next dump then returns those clips. A dump returns at most the newest 10,000.

        `suffix` and `step` name only the clips that this call ends. With `Recorder(step="dump")`
        they name all since the last dump. Folders then get each clip at once, and its step and
        suffix are corrected here. Loggers wait for the dump, even after `close`, and clips that
        finish after the last dump are logged at exit. The oldest are logged early, with the
        recorder's own step count, once more than 1,024 are waiting, or more than 64 that total over
        1 GiB.

        A collector closes its env before it yields the last batch, so that batch's clip keeps its
        own step. A clip that ended because its env was garbage-collected is finished in its folder
        at once, and still takes the next dump's `suffix` and `step`. Loggers get it then, or when
        the recorder is closed or collected.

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

        - A flag of any dtype counts where it is not zero. Further dimensions of a reward or a flag,
          or the keys of a dict, are agents, as in `wrap`.
        - With no reward or flag, four dimensions or a list are a batch. To change the batch size,
          `close` first.
        - If the very first call has a reward or a flag, it is a step like any other, and the
          episodes lack their reset frames.
        - If an env resets within the step, `values` belong to the episode that ended. One warning
          says so if `first` is left out there.
        - A function as `frames` can show only the present. So with `skip`, an episode that an early
          reset ends may lack its last frame. And if a grid opens on the very step in which an env
          resets itself, that env's tile already shows its next episode.

        Args:
            frames: One image, a batch, a list with an image for each env, a mapping of cameras, or
                a function that returns one of these and is called only when a picture is needed.
            reward: One for each env. Its length, or that of the flags, is the batch size.
            terminated: A flag for each env.
            truncated: A flag for each env.
            first: The envs whose picture opens an episode. The default is those that ended on the
                call before. For an env that resets within the step, pass `terminated | truncated`.
            values: This step's other results by name, for overlays, events and `info`.
            policy_values: What the policy made of the previous call's frames, shown on those.
        """
        recording = self._handle.recording
        call = add.Call(frames, reward, terminated, truncated, first, values, policy_values)
        recording.record_step(add.add, recording, call)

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

        - The env is a batch if its `unwrapped`, or else the env itself, has `num_envs`.
        - It resets within the step if its `metadata["autoreset_mode"]`, its `auto_reset`, its
          library or a final observation in its info says so. With no sign, a `VectorEnv` resets on
          the next step, and any other env when it is told to. One warning follows if the steps
          contradict that.
        - If it resets within the step and the pictures come from `render()`, the terminal picture
          is already gone, so an episode's clip repeats the previous one.
        - A reset with `env_ids`, `env_id`, `env_idx` or `reset_mask`, also in `options`, ends only
          those episodes.
        - Rewards and flags stay on their device. Dicts by agent and vector rewards are summed.
          Dicts of flags end the episode when all agents are done, or `__all__` says so.
        - A step with one `done` flag is truncated where `time_outs` or `TimeLimit.truncated` says
          so.
        - Outside `VecNormalize`, rewards and returns are the original ones. Outside other wrappers,
          a finished episode has the return from a `RecordEpisodeStatistics` or `Monitor` inside
          them, and a lost life does not end it. `NormalizeReward` with neither gets one warning.
        - To find out whether a batch renders one image for all its envs, `per_episode`, events and
          overlays call `render()` once at the first reset. If so, a `Label` leaves the env out.
        - Recorders may be stacked, as in `best.wrap(falls.wrap(env))`. One warning says so if a
          simulator's batch is stepped past its wrapper, or if one env or ManiSkill steps on after
          `terminated`.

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
        """Record stored transitions. Time is the dimension named "time", else the last.

        For one step of many envs, use `add`. Pixels are read a chunk at a time, so memory-mapped
        data is never loaded whole. As a replay buffer's `transform`, with a `SliceSampler` and
        `per_episode=True`, each sampled slice becomes a clip.

        Resets are found from done flags, `is_init`, `step_count`, the collector's trajectory ids
        and the ends of sampled slices. Trajectory ids cannot reveal missing steps. So if the data
        has neither `step_count` nor slices, a clip is also cut where a step's picture differs from
        the previous step's `next` picture.

        A terminal picture that is all 0, -1 or NaN is taken as withheld. Stored data does not say
        that an env was in Gymnasium's `NEXT_STEP` mode, so record those live.
        """
        if not hasattr(tensordict, "batch_size"):
            raise TypeError(
                f"A Recorder records TensorDicts, got {type(tensordict).__name__}. "
                "For plain frames use recorder.add."
            )
        from torchrec_video.torchrl.stored import record_stored

        hooks = self._handle.hooks
        record_stored(self._recording, tensordict, hooks and hooks.eager.specs)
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
