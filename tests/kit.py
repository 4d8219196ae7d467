"""Envs whose pixels say what they show, and ways to read a recording back."""

import contextlib
import shutil
import warnings

import av
import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from tensordict import TensorDict
from torchrl import collectors
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, GymWrapper, SerialEnv, set_gym_backend

from torchrec_video import Encoding, Recorder

try:
    from torchcodec.decoders import VideoDecoder

    HAS_TORCHCODEC = True
except Exception:  # beside an older torch
    HAS_TORCHCODEC = False

Collector = vars(collectors).get("Collector") or collectors.SyncDataCollector
SIDE = 8
LOSSLESS = Encoding(lossless=True)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def needs(module, version):
    """Skip the test beside an older library, as in `make test-oldest`."""
    return pytest.importorskip(module, version)


class Clock(EnvBase):
    """Red is 1 + the env's index, green its episode and blue its step. Each step pays 1 + index.

    `lengths` has each env's episode lengths, or one length. The last one repeats.
    """

    def __init__(
        self,
        lengths=(100,),
        batch=None,
        *,
        first=0,
        device="cpu",
        side=SIDE,
        native=False,
        locked=True,
    ):
        if native:
            needs("torchrl", "0.12")
        batch = torch.Size([len(lengths)] if batch is None else batch)
        super().__init__(batch_size=batch if locked else (), device=device)
        self._batch_locked = locked
        self._torchrl_native_autoreset = native
        self.size, self.side, self.first, self.rendered = batch, side, first, 0
        self.lengths = [[n] if isinstance(n, int) else list(n) for n in lengths]
        self.episode, self.time = [0] * len(lengths), [0] * len(lengths)
        self.buffer = torch.zeros(len(lengths), side, side, 3, dtype=torch.uint8, device=device)
        shape = self.batch_size
        self.observation_spec = Composite(
            pixels=Bounded(0, 255, (*shape, side, side, 3), dtype=torch.uint8),
            index=Unbounded((*shape, 1), dtype=torch.int64),
            shape=shape,
        )
        self.action_spec = Bounded(0, 1, (*shape, 1))
        self.reward_spec = Unbounded((*shape, 1))
        flag = Categorical(2, (*shape, 1), dtype=torch.bool)
        self.done_spec = Composite(done=flag, terminated=flag.clone(), shape=shape)

    def draw(self):
        colours = [
            (self.first + i + 1, e, t)
            for i, (e, t) in enumerate(zip(self.episode, self.time, strict=True))
        ]
        self.buffer.copy_(torch.tensor(colours).view(-1, 1, 1, 3) % 256)
        return self.buffer

    def render(self):
        self.rendered += 1
        return self.draw().view(*self.size, self.side, self.side, 3)

    def observe(self, rows, size):
        index = torch.tensor(rows, device=self.device)
        pixels = self.draw()[index].view(*size, self.side, self.side, 3)
        return TensorDict(
            pixels=pixels, index=index.view(*size, 1), batch_size=size, device=self.device
        )

    def restart(self, row):
        self.episode[row] += self.time[row] > 0
        self.time[row] = 0

    def _reset(self, tensordict, **kwargs):
        rows = range(len(self.time))
        mask = None if tensordict is None else tensordict.get("_reset", None)
        for row in rows:
            if mask is None or mask.flatten()[row]:
                self.restart(row)
        data = self.observe(rows, self.size)
        if mask is not None:  # the other rows are unreliable
            data["pixels"] = data["pixels"].clone()
            data["pixels"][~mask.view(self.size)] = 99
        return data

    def _step(self, tensordict):
        size, mask = tensordict.batch_size, tensordict.pop("_step", None)
        rows, done = tensordict["index"].flatten().tolist(), []
        for place, row in enumerate(rows):
            self.time[row] += mask is None or bool(mask.flatten()[place])
            lengths = self.lengths[row]
            done.append(self.time[row] >= lengths[min(self.episode[row], len(lengths) - 1)])
            if done[-1] and self._torchrl_native_autoreset:
                self.restart(row)
        data = self.observe(rows, size)
        if mask is not None:
            data["pixels"][~mask.view(size)] = 99
        data["done"] = torch.tensor(done).view(*size, 1)
        data["terminated"] = data["done"].clone()
        data["reward"] = data["index"] + 1.0 + self.first
        return data

    def _set_seed(self, seed):
        pass


class ReusingClock(Clock):
    """Hands out its own pixel buffer, and draws over it at the next step."""

    def observe(self, rows, size):
        return super().observe(rows, size).set("pixels", self.buffer.view(*size, SIDE, SIDE, 3))


def single(length=100, **options):
    return Clock([length], (), **options)


def batched(kind, lengths):
    return kind(len(lengths), [lambda n=n, i=i: single(n, first=i) for i, n in enumerate(lengths)])


def serial(lengths):
    return batched(SerialEnv, lengths)


class GymClock(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space = gymnasium.spaces.Dict(
        pixels=gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    )
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, lengths, index=0):
        self.lengths = [lengths] if isinstance(lengths, int) else lengths
        self.index, self.episode, self.time, self.rendered = index, 0, 0, 0

    def draw(self):
        return np.full((SIDE, SIDE, 3), (self.index + 1, self.episode, self.time), np.uint8)

    def render(self):
        self.rendered += 1
        return self.draw()

    def reset(self, *, seed=None, options=None):
        self.episode += self.time > 0
        self.time = 0
        return {"pixels": self.draw()}, {}

    def step(self, action):
        self.time += 1
        done = self.time >= self.lengths[min(self.episode, len(self.lengths) - 1)]
        return {"pixels": self.draw()}, self.index + 1.0, done, False, {}


def gym_vector(lengths, mode):
    needs("gymnasium", "1.1")
    makers = [lambda n=n, i=i: GymClock(n, i) for i, n in enumerate(lengths)]
    return gymnasium.vector.SyncVectorEnv(
        makers, autoreset_mode=gymnasium.vector.AutoresetMode[mode]
    )


class AnyModeWrapper(GymWrapper):
    def _validate_env(self, env):
        """TorchRL refuses next-step autoreset, or lets it through, by what was imported first."""


def vector(lengths, mode):
    raw = gym_vector(lengths, mode)
    with set_gym_backend("gymnasium"):
        env = AnyModeWrapper(raw)
    for member in raw.envs:  # TorchRL has stepped them to find their specs
        member.episode = member.time = member.rendered = 0
    return env


class Tape:
    """A logger that keeps each video as `[T, H, W, 3]`."""

    def __init__(self):
        self.calls, self.videos = [], []

    def log_video(self, name, video, step, fps):
        self.calls.append((name, step, fps))
        self.videos.append(video[0].permute(0, 2, 3, 1).clone())


def attach(env, *also, **options):
    tape = Tape()
    recorder = Recorder([tape, *also], **options)
    return env.append_transform(recorder), recorder, tape


def run(env, steps, data=None):
    data = env.reset() if data is None else data
    for _ in range(steps):
        _, data = env.step_and_maybe_reset(env.rand_action(data))
    return data


def story(video, side=SIDE):
    """For each frame, each tile's (env, episode, step), row by row. Black cells are left out."""
    centres = video[:, side // 2 :: side, side // 2 :: side].flatten(1, 2).tolist()
    return [[(r - 1, g, b) for r, g, b in frame if r] for frame in centres]


def moments(video, tile=0):
    return [frame[tile][1:] for frame in story(video)]


def transitions(frames, batch=(), **entries):
    """Stored data that shows `frames`, which are `[*batch, T, ...]`."""
    size = frames.shape[: len(batch) + 1]
    return TensorDict({"pixels": frames, **entries}, batch_size=size)


def picture(entries, batch=(), **options):
    """The one frame that a TensorDict of `entries` gives."""
    tape = Tape()
    entries = entries if isinstance(entries, dict | TensorDict) else {"pixels": entries}
    with Recorder(tape, **options) as recorder:
        recorder(TensorDict(entries, batch_size=batch).unsqueeze(-1))
    return tape.videos[0][0]


def scene(frames=20, height=48, width=64):
    """A white square that crosses a colour gradient, as `[T, H, W, 3]`."""
    y, x = torch.meshgrid(
        torch.linspace(30, 220, height), torch.linspace(30, 220, width), indexing="ij"
    )
    video = torch.stack([x, y, 250 - x], -1).to(torch.uint8).repeat(frames, 1, 1, 1)
    for t in range(frames):
        left = 2 * t % (width - 8)
        video[t, 8:16, left : left + 8] = 255
    return video


def decode(path):
    """Any clip as `[T, H, W, 3]`."""
    if path.is_dir():
        images = [Image.open(file) for file in sorted(path.glob("*.png"))]
    elif path.suffix == ".gif":
        images = ImageSequence.Iterator(Image.open(path))
    elif HAS_TORCHCODEC:
        return VideoDecoder(path, dimension_order="NHWC")[:]
    else:
        with av.open(str(path.absolute())) as file:
            images = [frame.to_image() for frame in file.decode(video=0)]
    return torch.stack([torch.from_numpy(np.array(image.convert("RGB"))) for image in images])


def seconds(path):
    if path.suffix == ".gif":
        return (
            sum(image.info["duration"] for image in ImageSequence.Iterator(Image.open(path))) / 1000
        )
    if HAS_TORCHCODEC:
        return VideoDecoder(path).metadata.duration_seconds
    with av.open(str(path.absolute())) as file:
        return file.duration / av.time_base


def error(first, second):
    assert first.shape == second.shape
    return (first.float() - second.float()).abs().mean().item()


@contextlib.contextmanager
def warnings_as(action, record=False):
    with warnings.catch_warnings(record=record) as caught:
        warnings.simplefilter(action)
        yield caught


def rare(*parameters):
    """A slow case that CI leaves out."""
    return pytest.param(*parameters, marks=[pytest.mark.slow, pytest.mark.rare])


def slow(*parameters):
    """A case that `make test` leaves out."""
    return pytest.param(*parameters, marks=pytest.mark.slow)
