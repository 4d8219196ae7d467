import time

import psutil
import pytest
import torch

from torchrec_video.threads import native
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import Worker


@pytest.mark.skipif(not native._is_gnus_openmp, reason="only GNU's OpenMP has such helpers")
def test_an_idle_worker_ends_its_openmp_helpers_which_would_slow_the_jobs_own():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    def large_op():
        before = threads()
        native._set_openmp_threads(torch.get_num_threads() + 1)
        torch.ones(10**6).add_(1)
        helpers.update(threads() - before)

    helpers, worker = set(), Worker("test", Problems())
    worker.submit(large_op)
    worker.mark()()
    deadline = time.monotonic() + 20
    while helpers & threads() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert (bool(helpers), helpers & threads()) == (True, set())
    worker.mark(True)()
