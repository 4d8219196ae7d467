"""Programs that end in different ways.

`python -m tests.threads.scripts` imports once, and then forks for each line of NAME and FOLDER that
it reads. A child leaves through the interpreter's usual exit.
"""

import functools
import importlib.util
import itertools
import os
import resource
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import torch
import torchrl.collectors  # noqa: F401
from tensordict.nn import TensorDictModule
from torchrl import collectors

from tests.kit import LOSSLESS, Clock, ReusingClock, Tape, run, single, transitions
from torchrec_video import Encoding, Event, Outcome, Recorder

ALIVE = []
ENCODINGS = Encoding(), Encoding(backend="av")
# They were renamed in TorchRL 0.11.
MultiSyncCollector = vars(collectors).get("MultiSyncCollector") or collectors.MultiSyncDataCollector
MultiAsyncCollector = (
    vars(collectors).get("MultiAsyncCollector") or collectors.MultiaSyncDataCollector
)


def ready():
    print("ready", flush=True)


def recorded_env(folder, length=1000, **options):
    return single(length).append_transform(Recorder(folder, encoding=LOSSLESS, **options))


def recording(folder):
    ALIVE.append(recorded_env(folder))
    return ALIVE[-1], run(ALIVE[-1], 50)


def normal(folder):
    recording(folder)


def exit_code(folder):
    recording(folder)
    sys.exit(7)


def exception(folder):
    recording(folder)
    raise RuntimeError("the policy diverged")


def crash_in_a_live_env(folder):
    env = recorded_env(folder, event_trigger=Event(before=5))
    run(env, 50)["no such key"]


def no_crash(folder):
    ALIVE.append(recorded_env(folder, event_trigger=Event(before=5)))
    run(ALIVE[0], 50)
    sys.exit(3)


def request_in_workers(folder):
    torch.multiprocessing.set_start_method("fork", force=True)
    make = functools.partial(recorded_env, folder, step_trigger=False, video_length=3)
    collector = MultiSyncCollector([make, make], None, frames_per_batch=20, total_frames=60)
    for index, _ in enumerate(collector):
        if index == 0:
            (folder / "RECORD").touch()
        time.sleep(0.6)
    collector.shutdown()


def interrupt(folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    ALIVE.append(
        ReusingClock([10**6], (), side=8).append_transform(Recorder(folder, encoding=LOSSLESS))
    )
    data = run(ALIVE[0], 50)
    ready()
    run(ALIVE[0], 10**6, data)


def fast_loop(folder):
    """It is ready once 12 * 64 episodes have finished."""
    ALIVE.append(Clock([10] * 64, side=32).append_transform(Recorder(folder, per_episode=True)))
    data = ALIVE[0].reset()
    for rounds in range(1, 10**6):
        data = run(ALIVE[0], 10, data)
        if rounds == 12:
            ready()


def lossless_sigterm(folder):
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    fast_loop(folder)


def killed_early(folder):
    frames = torch.randint(256, (11, 32, 32, 3), dtype=torch.uint8)
    for format in ("mp4", "webm", "gif", "png"):
        for count, encoding in itertools.product((1, 11), ENCODINGS):
            ALIVE.append(Recorder(folder, format=format, encoding=encoding))
            ALIVE[-1](transitions(frames[:count]))
            ALIVE[-1].flush()
    os.kill(os.getpid(), signal.SIGKILL)


def no_threads_at_exit(folder):
    """As in Python 3.12."""
    ALIVE.append(recorded_env(folder, overlays=Outcome()))
    threading.Thread.start = lambda _: exec("raise RuntimeError")
    run(ALIVE[0], 50)


class SlowTape(Tape):
    def log_video(self, **arguments):
        time.sleep(1)


def slow_logger_in_a_worker(folder):
    collect(
        lambda: single(3).append_transform(Recorder([folder, SlowTape()], per_episode=True)), 60
    )


def many_clips_in_a_worker(folder):
    collect(lambda: Clock([3] * 64).append_transform(Recorder(folder, per_episode=True)), 64 * 60)


def collect(make, frames):
    torch.multiprocessing.set_start_method("fork", force=True)
    collector = MultiSyncCollector([make], None, frames_per_batch=frames, total_frames=frames)
    for _ in collector:
        pass
    collector.shutdown(timeout=4)


def killed(folder):
    """Opens a clip in each format and at several rates, then waits for its signal."""
    frames = torch.randint(256, (100, 32, 32, 3), dtype=torch.uint8)
    for format, fps in [*(("mp4", fps) for fps in (1, 4, 10, 30)), ("webm", 10), ("gif", 10)]:
        for encoding in ENCODINGS:
            ALIVE.append(Recorder(folder, format=format, fps=fps, encoding=encoding))
            ALIVE[-1](transitions(frames))
            ALIVE[-1].flush()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    ready()
    signal.pause()


def forks(folder):
    env, data = recording(folder)
    if os.fork() == 0:
        run(env, 2)
        sys.exit()
    assert os.wait()[1] == 0
    run(env, 10, data)


def full_disk(folder):
    """A limit on file size fails writes as a full disk does."""
    noise = torch.randint(256, (300, 32, 32, 3), dtype=torch.uint8)
    recorder = Recorder(folder, encoding=LOSSLESS)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
    for act in (lambda: recorder(transitions(noise)), recorder.dump, recorder.dump):
        try:
            act()
        except RuntimeError as error:
            print(error)
    recorder(transitions(noise[:3]))


def parallel_env(folder):
    from torchrl.envs import ParallelEnv

    for method in ("fork", "spawn"):
        recorder = Recorder(folder, method, episode_trigger=lambda episode: True)
        env = ParallelEnv(2, functools.partial(with_recorder, recorder), mp_start_method=method)
        env.rollout(5)
        env.close()


def with_recorder(recorder):
    return single().append_transform(recorder.clone())


def collectors(folder):
    torch.multiprocessing.set_start_method("fork", force=True)
    for kind in (MultiSyncCollector, MultiAsyncCollector):
        make = functools.partial(recorded_env, folder, tag=kind.__name__)
        collector = kind([make, make], None, frames_per_batch=10, total_frames=200)
        for _ in collector:
            pass
        collector.shutdown()


class Policy(torch.nn.Linear):
    def forward(self, index):
        return super().forward(index.float())


def distributed(folder):
    from torchrl.collectors.distributed import DistributedCollector

    socket.gethostname = lambda: "localhost"  # TorchRL would listen on the machine's address
    make = functools.partial(recorded_env, folder)
    collector = DistributedCollector(
        [make, make],
        TensorDictModule(Policy(1, 1), ["index"], ["action"]),
        frames_per_batch=10,
        total_frames=20,
        sync=True,
        launcher="mp",
        tcp_port=int(os.environ["TEST_PORT"]),
    )
    for _ in collector:
        pass
    collector.shutdown()


def serve():
    for line in sys.stdin:
        name, folder, os.environ["TEST_PORT"] = line.rstrip("\n").split("\t")
        if (child := os.fork()) == 0:
            print(os.getpid(), flush=True)
            return importlib.import_module("tests.threads.scripts"), name, Path(folder)
        print("exit", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


if __name__ == "__main__":
    module, name, folder = serve()
    getattr(module, name)(folder)
