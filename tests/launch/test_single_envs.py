"""What `run` makes of single envs, of their pictures, and of evaluations beside the training."""

import pytest

from tests.deliver.test_loggers import wandb_rows
from tests.kit import needs
from tests.launch.kit import drawn, messages, run, script
from torchrec_video import read_clips, read_episodes

pytestmark = pytest.mark.slow
GAME = """
import copy, time, numpy as np

class Game(gymnasium.Env):
    "Its pictures' brightness is 40 times the step, and step n pays n."
    action_space = gymnasium.spaces.Discrete(2)
    def __init__(self, shape=(3,), length=4):
        self.observation_space, self.length = gymnasium.spaces.Box(0, 255, shape, np.uint8), length
    def observe(self):
        return np.full(self.observation_space.shape, 40 * self.time % 240, np.uint8)
    def reset(self, seed=None, options=None):
        self.time = 0
        return self.observe(), {}
    def step(self, action):
        self.time += 1
        return self.observe(), self.time, self.time == self.length, False, {}

class Rendered(Game):
    def render(self):
        return np.full((16, 16, 3), 40 * self.time % 240, np.uint8)

def episodes(env, count):
    for _ in range(count):
        env.reset()
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    return env

def skip(seconds):
    clock = time.monotonic
    time.monotonic = lambda: clock() + seconds
"""


@pytest.fixture(autouse=True)
def new_gymnasium():
    needs("gymnasium", "1.1")


def steps_shown(clip):
    return (clip.frames().float().mean((1, 2, 3)) / 40).round().tolist()


def test_pictures_come_from_the_first_source_that_an_env_has(tmp_path):
    code = """
    class Stacked(Game):
        def observe(self):
            return np.concatenate([np.zeros((3, 84, 84), np.uint8), super().observe()[3:]])
    class Talking(Game):
        def render(self):
            print("a board")
    sources = Rendered((32, 48, 3)), Rendered((4, 84, 84)), Stacked((4, 84, 84)), Talking()
    for env in sources:
        episodes(env, 3).close()
    """
    done = run(script(GAME, code), tmp_path)
    colour, rendered, stacked, none = messages(done)
    assert ("its observation" in colour, "its observation" in stacked) == (True, True)
    assert ("its render()" in rendered, "but no clips" in none, done.stdout) == (True, True, "")
    clips = sorted(read_clips(tmp_path), key=lambda clip: clip.tag)
    assert [(clip.height, clip.width) for clip in clips] == [(32, 48), (16, 16), (84, 84)]
    assert [(steps_shown(x), x.episode_return) for x in clips] == [([0, 1, 2, 3, 4], 10)] * 3
    assert read_episodes(tmp_path)["return"].tolist() == [10] * 12


def test_one_hopper_and_one_walker_are_drawn_from_their_states(tmp_path):
    pytest.importorskip("dm_control")
    code = """
    episodes(gymnasium.make("Hopper-v5"), 1).close()
    from dm_control import suite
    env = suite.load("walker", "walk", {"time_limit": 0.1})
    step, total = env.reset(), 0
    while not step.last():
        total += (step := env.step(np.zeros(6))).reward
    print(total)
    """
    done = run(script(GAME, code), tmp_path, variables={"MUJOCO_GL": "osmesa"})
    assert ["one env" in x and "its MuJoCo states" in x for x in messages(done)] == [True, True]
    clips = {(clip.tag, clip.event): clip for clip in drawn(tmp_path)}
    assert clips["events", "ended"].terminated
    assert clips["grid_2", None].episode_return == pytest.approx(float(done.stdout))
    assert all(clip.frames().float().std() > 10 for clip in clips.values())


def test_late_episodes_evaluations_and_requests_get_clips_and_a_planners_copies_none(tmp_path):
    code = """
    from torchrec_video.cli import main
    training, evaluated = episodes(Rendered(), 5), Rendered(length=3)
    training.reset(), training.step(0)
    for _ in range(50):
        copy.deepcopy(training).step(0)
    episodes(evaluated, 2)
    training.step(0), training.step(0), training.step(0)
    skip(11)
    episodes(training, 3), episodes(evaluated, 2), episodes(training, 1)
    main(["record", "here"]), time.sleep(1.5), skip(2)
    episodes(training, 2)
    """
    run(script(GAME, code), tmp_path, "--to", "here")
    clips = read_clips(tmp_path)
    found = [(clip.tag, clip.step, clip.episode_return) for clip in clips]
    assert [x for x in found if x[0] == "eval"] == [("eval", 21, 6), ("eval", 36, 6)]
    assert [x[1:] for x in found if x[0] == "grid"] == [(0, 10), (24, 10), (40, 10)]
    assert all(steps_shown(clip) == list(range(clip.num_frames)) for clip in clips)
    assert read_episodes(tmp_path)["return"].tolist() == [10] * 12


def test_a_long_episode_shows_its_start_and_has_its_whole_return(tmp_path):
    run(script(GAME, "episodes(Rendered(length=1200), 1)"), tmp_path)
    (clip,) = read_clips(tmp_path)
    assert (clip.num_frames, clip.episode_return) == (1001, sum(range(1201)))


def test_slow_pictures_wait_until_they_are_a_small_share_of_the_job(tmp_path):
    code = """
    class Slow(Rendered):
        metadata = {"render_modes": ["rgb_array"]}
        def render(self):
            time.sleep(0.3)
            return super().render()
    env = Slow()
    for _ in range(3):
        episodes(env, 2), skip(11)
    episodes(env, 2), skip(150), episodes(env, 2)
    """
    run(script(GAME, code), tmp_path)
    assert [clip.step for clip in read_clips(tmp_path)] == [0, 8, 32]


def test_wandb_gets_clips_and_rates_at_the_scripts_step_before_it_finishes(tmp_path):
    pytest.importorskip("wandb")
    code = """
    import wandb
    wandb.init(project="mine")
    env = episodes(Rendered(), 3)
    wandb.log({"loss": 1}, step=700)
    skip(11), episodes(env, 3)
    wandb.log({"loss": 2}, step=900)
    wandb.finish()
    skip(11), episodes(env, 2), env.close()
    """
    told = messages(run(script(GAME, code), tmp_path, "--wandb"))
    (folder,) = tmp_path.glob("wandb/offline-run-*")
    rows = wandb_rows(folder)
    assert [(row["_step"], row["loss"]) for row in rows if "loss" in row] == [(700, 1), (900, 2)]
    assert rows[-1]["grid/env0/step"] == 700
    rates = [row for row in rows if "events/mean_return" in row]
    assert (rates[-1]["events/step"], rates[-1]["events/mean_return"]) == (900, 10)
    assert ("grid_000002" in told[-1], "did not get to wandb" in told[-1]) == (True, True)


def test_a_mixin_hides_no_method_and_closing_a_rendered_env_leaves_pygame_alone(tmp_path):
    code = """
    import os; os.environ["SDL_VIDEODRIVER"] = "dummy"
    from gymnasium.envs.classic_control import CartPoleEnv
    class Tasks(gymnasium.Env): pass
    class Own(Tasks, CartPoleEnv): pass
    env = episodes(Own(), 2)
    assert len(env.reset()) == 2
    (shown := gymnasium.make("CartPole-v1", render_mode="human")).reset()
    env.close()
    shown.step(0)
    """
    run(script(GAME, code), tmp_path)
    assert read_clips(tmp_path)[0].height == 400


def test_an_env_that_was_tried_for_a_step_hides_no_training(tmp_path):
    code = """
    (tried := Game(length=3)).reset(), tried.step(0)
    frames = gymnasium.wrappers.FrameStackObservation(Game((84, 84)), 3)
    episodes(frames, 20).close()
    """
    done = run(script(GAME, code), tmp_path)
    assert "take turns" not in done.stderr
    assert read_episodes(tmp_path)["return"].tolist().count(10) >= 19
    assert [steps_shown(clip) for clip in read_clips(tmp_path)] == [[0, 1, 2, 3, 4]]


def test_a_second_training_and_one_that_evaluations_outgrow_keep_their_episodes(tmp_path):
    code = """
    def batch(length):
        (env := gymnasium.vector.SyncVectorEnv([lambda: Game(length=length)])).reset()
        return env
    def steps(env, count):
        for _ in range(count):
            env.step([0])
    kept = []
    for length, rounds in (4, 6), (5, 3):
        kept += (training := batch(length)), (test := batch(2))
        for _ in range(rounds):
            steps(training, 10 * (length + 1))
            test.reset(), steps(test, 6)
    for env in kept:
        env.close()
    training, test = batch(3), batch(6)
    for _ in range(3):
        training.reset(), steps(training, 40)
        test.reset(), steps(test, 70)
    """
    run(script(GAME, code), tmp_path)
    returns = read_episodes(tmp_path)["return"].tolist()
    assert [returns.count(total) for total in (10, 15, 6, 3)] == [60, 30, 30, 0]
