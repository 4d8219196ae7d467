import pytest
import torch
from tensordict import TensorDict
from torch._dynamo.testing import CompileCounterWithBackend
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase, StepCounter

from tests.kit import Clock, Tape, attach, moments, needs, slow
from torchrec_video import Outcome, Recorder


class Counting(EnvBase):
    """Pure tensor ops. Env i ends after 3 + 4 * i steps, and blue is the step."""

    def __init__(self):
        super().__init__(batch_size=[2])
        self.observation_spec = Composite(
            pixels=Bounded(0, 255, (2, 8, 8, 3), dtype=torch.uint8),
            time=Unbounded((2, 1)),
            shape=[2],
        )
        self.state_spec = Composite(time=Unbounded((2, 1)), shape=[2])
        self.action_spec = Bounded(0, 1, (2, 1))
        self.reward_spec = Unbounded((2, 1))
        self.time = torch.zeros(2, 1)

    def render(self):
        colours = torch.cat([torch.tensor([[1.0, 0], [2, 0]]), self.time], 1).byte()
        return colours.view(2, 1, 1, 3).repeat(1, 8, 8, 1)

    def _reset(self, tensordict):
        mask = None if tensordict is None else tensordict.get("_reset", None)
        self.time = self.time * (0 if mask is None else ~mask)
        return TensorDict(pixels=self.render(), time=self.time, batch_size=[2])

    def _step(self, tensordict):
        self.time = tensordict["time"] + 1
        done = self.time >= torch.tensor([[3], [7]])
        entries = {"done": done, "terminated": done.clone(), "reward": self.time * 2}
        return TensorDict(pixels=self.render(), time=self.time, **entries, batch_size=[2])

    def _set_seed(self, seed):
        pass


def clips_of(compile, **options):
    env, recorder, tape = attach(Counting(), **options)
    env.append_transform(StepCounter(5))
    env.step(env.rand_action(env.reset()))  # a graph that fills TorchRL's caches is built twice
    recorder.dump(), tape.videos.clear()
    step, data = compile(env.step), env.reset()
    for count in range(1, 11):
        inputs = env.rand_action(data).select("time", "action", "step_count")
        data = env.step_mdp(step(inputs))
        data = data if count == 10 else env.maybe_reset(data)
    return recorder.dump(), [video.tolist() for video in tape.videos]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("backend", "options"),
    [("aot_eager", {}), slow("inductor", {"per_episode": True, "skip": 2, "overlays": Outcome()})],
)
def test_one_full_graph_gives_the_clips_of_eager_mode(backend, options):
    needs("torch", "2.11")
    counter = CompileCounterWithBackend(backend)
    compiled = clips_of(lambda f: torch.compile(f, backend=counter, fullgraph=True), **options)
    assert compiled == clips_of(lambda f: f, **options)
    assert counter.frame_count == 1


def test_render_breaks_the_graph_and_shows_the_true_pictures():
    needs("torch", "2.11")
    _, videos = clips_of(lambda f: torch.compile(f, backend="eager"), render=True, envs=[1])
    assert [t for _, t in moments(torch.tensor(videos[0]))] == [0, *[1, 2, 3, 4, 5] * 2]
    torch.compiler.reset()
    with pytest.raises(Exception, match="pass in_keys=, or leave fullgraph out"):
        clips_of(lambda f: torch.compile(f, backend="eager", fullgraph=True), render=True)


@pytest.mark.skipif(torch.__version__ >= "2.11", reason="this torch can compile a step")
def test_an_older_torch_says_what_compiling_needs():
    recorder = Recorder(Tape())
    data = Clock([9]).reset()
    with pytest.raises(RuntimeError, match=r"needs torch 2\.11"):
        torch.compile(lambda: recorder._step(data, data), backend="eager")()
