"""The package never imports TorchRL first, and is a transform whenever that comes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.kit import needs, slow

START = """
import copy, pickle, sys
import numpy as np, torch
from torchrec_video import Event, Label, Recorder, Replay, encode_video, read_clips, redraw
"""


def python(code, folder):
    (script := folder / "script.py").write_text(START + textwrap.dedent(code))
    variables = {"PYTHONPATH": str(Path(__file__).parents[1]), "SDL_VIDEODRIVER": "dummy"}
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_every_other_loop_and_function_works_with_no_torchrl_in_the_process(tmp_path):
    code = """
    import gymnasium
    frames, reward = np.full((5, 2, 16, 16, 3), 99, np.uint8), np.ones((5, 2))
    with Recorder("a", overlays=Label(), step_trigger=lambda step: step == 0) as recorder:
        recorder.add({"left": frames[0], "wrist": {"rgb": frames[0]}})
        cameras = {"left": frames, "wrist": {"rgb": frames}}
        recorder.add_rollout(cameras, reward=reward)
        pickle.loads(pickle.dumps(recorder)).load_state_dict(recorder.state_dict())
    event = Event(lambda step: step["terms"]["termination"], after=0)
    recorder = Recorder("b", render=Replay(), event_trigger=event)
    (env := recorder.wrap(gymnasium.make("CartPole-v1"))).reset(seed=0)
    while not env.step(0)[2]:
        pass
    env.close()
    assert redraw("b", Replay(lambda state: np.full((16, 16, 3), 99, np.uint8)))
    encode_video(frames[:, 0], "c.mp4", 10)
    assert read_clips("a")[0].frames()[0].numel() == 2 * 2 * 16 * 16 * 3
    assert not {"torchrl", "tensordict", "triton"} & sys.modules.keys()

    from tensordict import TensorDict
    with Recorder("d") as recorder:
        recorder(TensorDict(pixels=frames[:, 0], batch_size=[5]))
    assert (read_clips("d")[0].num_frames, "torchrl" in sys.modules) == (5, False)
    """
    python(code, tmp_path)


EARLY_RECORDERS = """
class Mine(Recorder):
    def _step(self, before, after):
        return super()._step(before, after).set("seen", after["reward"])

def make(recorder):
    from tests.kit import single
    return single(3, side=16).append_transform(recorder)

if __name__ == "__main__":
    recorders = [Recorder("a"), Mine("b"), copy.deepcopy(Recorder("c"))]
    pickled, in_worker, compiled = pickle.dumps(Recorder("d")), Recorder("e"), Recorder("f")
    assert "torchrl" not in sys.modules
    {first}
    from torchrl.envs import ParallelEnv, Transform
    from torchrl.record import VideoRecorder

    recorders += [pickle.loads(pickled)]
    for recorder in recorders:
        assert isinstance(recorder, Transform) and isinstance(recorder, VideoRecorder)
        env = make(recorder.clone())
        assert ("seen" in env.rollout(3)["next"]) == isinstance(recorder, Mine)
        env.close()
    folders = "abcd"
    if {is_whole}:
        env = ParallelEnv(1, lambda: make(in_worker), mp_start_method="spawn")
        env.rollout(3), env.close()
        env = make(compiled)
        env.base_env._step = torch.compiler.disable(env.base_env._step)
        data, step = env.reset(), torch.compile(env.step, backend="eager")
        for _ in range(3):
            data = env.step_mdp(step(env.rand_action(data)))
        env.close()
        folders += "ef"
    assert [read_clips(folder)[-1].num_frames for folder in folders] == [4] * len(folders)
"""


@pytest.mark.parametrize(
    "first",
    [
        "import torchrl.envs.transforms",
        slow("from torchrec_video import VideoRecorder"),
        slow("import torchrl"),
    ],
)
def test_a_recorder_that_is_older_than_torchrls_import_is_a_transform(first, tmp_path):
    if is_whole := first == "import torchrl":
        needs("torch", "2.11")
    python(EARLY_RECORDERS.format(first=first, is_whole=is_whole), tmp_path)


@pytest.mark.slow
def test_with_osmesa_mujoco_may_come_before_the_recorder(tmp_path):
    pytest.importorskip("mujoco"), needs("gymnasium", "1.1")
    code = """
    import gymnasium
    env = gymnasium.make("Hopper-v5", render_mode="rgb_array", width=32, height=32)
    env.reset(), env.render()
    from torchrec_video import Recorder
    (env := Recorder().wrap(env)).reset(), env.step(env.action_space.sample()), env.close()
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path)
    assert (done.returncode, len(list(tmp_path.glob("videos/*.mp4")))) == (0, 1)
