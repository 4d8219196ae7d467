"""Real training scripts learn the same weights under `run`, and leave their falls."""

import json
import socket
import sys

import pytest

from tests.kit import needs, rare
from tests.launch.kit import SMALL, drawn, finish, job, messages, run, weights_in

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]
pytest.importorskip("mujoco")


def assert_falls(clips):
    """Each ends where Hopper's own rule says that it has fallen."""
    assert {clip.event for clip in clips} == {"fell", "last"}
    for clip in (clip for clip in clips if clip.event == "fell"):
        assert (clip.event, clip.cause, clip.terminated) == ("fell", "terminated", True)
        assert clip.frames().float().std() > 10
        assert clip.num_frames == 1 or clip.data()["action"].shape[-1] == 3


@pytest.mark.parametrize(
    ("script", "mode", "batch"),
    [
        rare("gymnasium_job", "sync", "SyncVectorEnv"),
        rare("gymnasium_job", "async", "AsyncVectorEnv"),
        rare("sb3_job", "DummyVecEnv", "DummyVecEnv"),
        ("sb3_job", "SubprocVecEnv", "SubprocVecEnv"),
        rare("torchrl_job", "parallel", "TransformedEnv"),
        ("torchrl_job", "workers", "TransformedEnv"),
        ("torchrl_job", "own", "SerialEnv"),
    ],
)
def test_a_script_learns_the_same_weights(tmp_path, script, mode, batch):
    needs("gymnasium", "1.1")
    plain = finish(job(script, mode), tmp_path)
    recorded = run(job(script, mode), tmp_path, "--recorder", SMALL)
    assert weights_in(recorded) == weights_in(plain)
    (folder,) = (tmp_path / "videos").iterdir()
    assert messages(recorded) == [
        f"records {batch}, a batch of 2, as 'video'. To watch: torchrec-video serve {folder}"
    ]
    assert_falls(drawn(folder))
    assert all(b"torchrec_video." not in file.read_bytes() for file in tmp_path.glob("*.pkl"))


def test_the_ranks_of_torchrun_share_a_folder(tmp_path):
    needs("gymnasium", "1.1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    command = [*torchrun, *job("gymnasium_job", "sync")[1:]]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    plain = finish(command, tmp_path, variables=loopback)
    recorded = run(command, tmp_path, "--recorder", SMALL, variables=loopback)
    assert weights_in(recorded) == weights_in(plain)
    (folder,) = (tmp_path / "videos").iterdir()
    assert len(messages(recorded)) == 1
    assert_falls(drawn(folder))
    assert {json.loads(file.read_text())["rank"] for file in folder.glob("*.json")} == {0, 1}
