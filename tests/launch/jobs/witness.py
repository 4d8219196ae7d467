"""Writing down what a job's base envs really did, in the run that has no recorder."""

import functools
import os
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np

VARIABLE = "WITNESS_FOLDER"


class Episode(NamedTuple):
    views: list  # after its reset, and after each step
    rewards: list


def witness(kind, view, reward=lambda result: result[1], reset="reset"):
    """Keep `view(env)` after each reset and step of this class's envs, if the test asks for it."""
    if VARIABLE not in os.environ:
        return

    def noting(method, is_step):
        @functools.wraps(method)
        def noted(env, *arguments, **options):
            result = method(env, *arguments, **options)
            row = id(env), view(env), float(reward(result)) if is_step else None
            pickle.dump(row, _file_of(os.getpid()))
            return result

        return noted

    kind.step = noting(kind.step, True)
    setattr(kind, reset, noting(getattr(kind, reset), False))


@functools.cache
def _file_of(process):
    return open(Path(os.environ[VARIABLE], f"{process}.witness"), "ab", buffering=0)


def episodes_in(folder):
    episodes = []
    for path in folder.glob("*.witness"):
        current = {}
        with path.open("rb") as file:
            while file.peek(1):
                env, view, reward = pickle.load(file)
                if reward is None:
                    current[env] = Episode([np.array(view)], [])
                    episodes.append(current[env])
                else:
                    current[env].views.append(np.array(view))
                    current[env].rewards.append(reward)
    return episodes
