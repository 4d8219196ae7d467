"""A script with no `__main__` guard, which works only while its workers are forked."""

import sys

from ordinary import AsyncVectorEnv, np, play, pole, random, recorded, report

random.seed(0), np.random.seed(0)
play(recorded(AsyncVectorEnv([pole] * int(sys.argv[1])))).close()
report()
