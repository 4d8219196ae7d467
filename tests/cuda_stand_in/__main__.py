"""Run a script on the stand-in, and fail if its work on the device had a race."""

import runpy
import sys

from tests.cuda_stand_in.install import install
from tests.cuda_stand_in.log import log

if __name__ == "__main__":
    install()
    import torch._dynamo  # noqa: F401  Its Triton crashes if it comes after the tests' OSMesa.

    del sys.argv[0]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        assert not log.races, log.races
