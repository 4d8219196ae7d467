"""A clip's return is the true one, also outside wrappers that normalise the rewards."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from tests.kit import GymClock, Tape, needs, warnings_as
from torchrec_video import Recorder


def normalised(index=0, has_statistics=True):
    env = GymClock(3 + index, index)
    return wrappers.NormalizeReward(
        wrappers.RecordEpisodeStatistics(env) if has_statistics else env
    )


def returns_of(env, action):
    recorder = Recorder(Tape(), per_episode=True)
    (env := recorder.wrap(env)).reset()
    for _ in range(4):
        if env.step(action)[2] is True:
            env.reset()
    env.close()
    return [clip.episode_return for clip in recorder.dump() if clip.complete]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("place", ["each env", "the batch"])
def test_the_statistics_inside_give_the_return(mode, place):
    needs("gymnasium", "1.1")
    make = normalised if place == "each env" else lambda n: GymClock(3 + n, n)
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda n=n: make(n) for n in range(2)], autoreset_mode=mode
    )
    if place == "the batch":
        envs = wrappers.vector.NormalizeReward(wrappers.vector.RecordEpisodeStatistics(envs))
    with warnings_as("error"):
        assert (returns_of(envs, [0, 0]), returns_of(normalised(), 0)) == ([3, 8], [3])


def test_with_no_statistics_one_warning_says_so():
    with pytest.warns(UserWarning, match="not the true ones") as caught:
        returns_of(normalised(has_statistics=False), 0)
    assert len(caught) == 1


def test_vec_normalize_gives_the_original_rewards():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    envs = vec_env.DummyVecEnv([lambda n=n: GymClock(3 + n, n) for n in range(2)])
    assert returns_of(vec_env.VecNormalize(envs, norm_obs=False), np.zeros(2, int)) == [3, 8]
