"""`pytest -p tests.cuda_stand_in.plugin`: run on the stand-in, and fail a test that has a race."""

import gc

import pytest

from tests.cuda_stand_in import streams
from tests.cuda_stand_in.install import install
from tests.cuda_stand_in.log import log

install()


@pytest.fixture(autouse=True)
def no_race():
    yield
    if streams.behaviour.has_failed:
        gc.collect()
    vars(streams.behaviour).update(vars(streams.Behaviour()))
    streams.synchronize()
    log.clear()
    races, log.races = log.races, []
    assert not races
