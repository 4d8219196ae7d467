"""Clips whose pixels count their frames, and the command that looks at them."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import torch

from torchrec_video import Event, Recorder

COMMAND = [sys.executable, "-m", "torchrec_video"]
BANDS = (1 / 6, 1 / 2, 5 / 6)


def numbered(number, height=48, width=48):
    """`[H, W, 3]`: three gray bands, each one hexadecimal digit of the number."""
    digits = torch.tensor([number // 256, number // 16 % 16, number % 16], dtype=torch.uint8)
    return (16 * digits + 8)[3 * torch.arange(width) // width, None].expand(height, width, 3)


def number_from(levels):
    return sum(int(level) // 16 * 16**place for place, level in enumerate(reversed(levels)))


def number_in(picture):
    height, width, _ = picture.shape
    return number_from([picture[height // 2, int(band * width), 1] for band in BANDS])


def record(folder, frames=10, size=(48, 48), *, reward=1.0, event_at=None, **options):
    """One finished episode of numbered frames."""
    if event_at is None:
        options = {"per_episode": True} | options
    else:
        options["event_trigger"] = Event("fell", before=frames, after=frames, name="fell")
    with Recorder(folder, **{"fps": 10} | options) as recorder:
        recorder.add(numbered(0, *size))
        for index in range(1, frames):
            recorder.add(
                numbered(index, *size),
                reward=reward / (frames - 1),
                terminated=index == frames - 1,
                values={"fell": index == event_at},
            )
        (clip,) = recorder.dump()
    return clip


def copy(clip, folder, name, **fields):
    """The clip again under another name, with other fields. It is quicker than recording."""
    path = Path(folder, name + clip.path.suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    os.link(clip.path, path)
    sidecar = json.loads(clip.path.with_suffix(".json").read_text())
    path.with_suffix(".json").write_text(json.dumps(sidecar | {"path": path.name} | fields))
    return path


@contextlib.contextmanager
def served(*folders, port=0):
    """The address of a real server, which must stop on Ctrl+C without a word."""
    command = [*COMMAND, "serve", *folders, "--port", str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as server:
        try:
            lines = [server.stdout.readline() for _ in range(4)]
            address, port = re.search(r"(http://127\.0\.0\.1:(\d+))/", lines[0]).group(1, 2)
            assert f"-L {port}:127.0.0.1:{port} " in lines[2]
            yield address
            server.send_signal(signal.SIGINT)
            assert (server.communicate(timeout=20)[1], server.returncode) == ("", 0)
        finally:
            server.kill()
