"""A job of eight Hoppers, which takes a turn of steps for each line that it reads."""

import sys
import time

import gymnasium
import numpy as np


def main(steps: int) -> None:
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, 8, 3))
    env = gymnasium.make_vec("Hopper-v5", 8, "sync")
    env.reset(seed=0)
    for _ in sys.stdin:
        began = time.perf_counter()
        for action in actions:
            env.step(action)
        print((time.perf_counter() - began) / steps, flush=True)
    env.close()


if __name__ == "__main__":
    main(int(sys.argv[1]))
