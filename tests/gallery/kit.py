"""Clips whose pixels count their frames, and the command that looks at them."""

import contextlib
import csv
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import types
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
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


def add_numbers(path, arrays, *, lead=None, save=np.savez, **fields):
    """Give a clip an `.npz` with these arrays and the usual ones. `lead` is `[T]` or `[T, N]`."""
    sidecar, file = path.with_suffix(".json"), path.with_suffix(".npz")
    fields = json.loads(sidecar.read_text()) | {"data": file.name} | fields
    ones = np.ones(lead or fields["num_frames"], np.float32)
    usual = {
        "episode_step": ones.cumsum(0).astype(int) - 1,
        "reward": ones,
        "return": ones.cumsum(0),
    }
    save(file, **usual | {"terminated": ones < 0, "truncated": ones < 0} | arrays)
    sidecar.write_text(json.dumps(fields))
    return file


@contextlib.contextmanager
def server(*folders, again=None):
    """A real server's process, link and greeting. It must stop on Ctrl+C without a word.

    With the link of an earlier one as `again`, it is as if that had only been away.
    """
    command = [*COMMAND, "serve", *folders, "--port", str(urlsplit(again).port if again else 0)]
    if again:
        code = f"import runpy, secrets; secrets.token_urlsafe = lambda _: {again.split('=')[1]!r}"
        command[1:3] = "-c", f"{code}; runpy.run_module('torchrec_video', run_name='__main__')"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            greeting = ""
            while (line := process.stdout.readline()) not in ("", "Ctrl+C stops it.\n"):
                greeting += line
            address, port = re.search(r"(http://127\.0\.0\.1:(\d+)/\S+)", greeting).group(1, 2)
            assert f"-L {port}:127.0.0.1:{port} " in greeting
            yield process, address, greeting
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=20)[1]
            assert (errors, process.returncode) == ("", 0), errors
        finally:
            process.kill()


@contextlib.contextmanager
def served(*folders, again=None):
    with server(*folders, again=again) as (_, address, _):
        yield address


def ask(address, path, method="GET", **headers):
    """Any token in the address goes along."""
    link = urlsplit(address)
    path += f"{'&' if '?' in path else '?'}{link.query}" if link.query else ""
    connection = http.client.HTTPConnection(link.netloc, timeout=30)
    connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    answer = types.SimpleNamespace(status=response.status, headers=response.headers)
    answer.body = response.read()
    connection.close()
    return answer


def write_counts(folder, events, *, episodes=200, name="video.a", first=0, began=0, envs=None):
    """A stretch of 250 steps and 100 seconds for each number in the lists of `events`.

    Without `envs`, the file is as the releases before the table of episodes wrote it.
    """
    further = ["env_steps", "returns", "return_sum", "length_sum", "began", "ended"]
    rows = [["first_step", "last_step", "time", "episodes", *(further if envs else ()), *events]]
    for index, counts in enumerate(zip(*events.values(), strict=True)):
        step, ended = first + 250 * index, began + 100 * (index + 1)
        rows.append([step, step + 249, ended, episodes])
        if envs:  # the mean return is the line's number
            rows[-1] += [250 * envs, episodes, index * episodes, 250 * envs, ended - 100, ended]
        rows[-1] += counts
    folder.mkdir(parents=True, exist_ok=True)
    with (draft := folder / "draft").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return draft.replace(folder / f"{name}.counts.csv")


def fall(clip, folder, name, cause, step, seconds=None, **fields):
    """A copy of the clip, by default made when `write_counts` has that step."""
    created_ns = int((step / 2.5 if seconds is None else seconds) * 1e9)
    event = {"event": "fell", "cause": cause, "event_frame": 3, "named": True}
    return copy(clip, folder, name, step=step, created_ns=created_ns, **event | fields)
