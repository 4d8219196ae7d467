"""Long runs. Memory, threads and open files should stay flat, and with `Keep` the disk too."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.footage import Playback, play
from benchmarks.measure import print_table
from torchrec_video import Clip, Event, Keep, Label, Outcome, Plot, Recorder, read_clips

EPISODE_LENGTH, CHECKS = 20, 10


def soak(title: str, envs: int, steps: int, **options: Any) -> tuple[list[Clip], list[float]]:
    """Returns the clips that are left, and the folder's size at each check."""
    frames = np.random.default_rng(0).integers(100, 140, (EPISODE_LENGTH, envs, 64, 64, 3), "u1")
    process, rows = psutil.Process(), []
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(folder, overlays=[Label(), Outcome(), Plot()], **options)
        env = Playback(frames, EPISODE_LENGTH).append_transform(recorder)
        for check in range(1, CHECKS + 1):
            play(env, steps // CHECKS)
            recorder.dump()
            row = {"steps": check * steps // CHECKS, "MB": process.memory_info().rss / 1e6}
            row |= {"threads": process.num_threads(), "files": process.num_fds()}
            disk = sum(file.stat().st_size for file in Path(folder).iterdir())
            rows.append(row | {"disk MB": disk / 1e6})
        env.close()
        clips = read_clips(folder)
    print_table(f"{title}: {recorder.stats.clips} clips", rows)
    first, last = rows[0], rows[-1]
    assert last["MB"] < 1.05 * first["MB"]
    assert (last["threads"], last["files"]) == (first["threads"], first["files"])
    return clips, [row["disk MB"] for row in rows]


def one_long_clip(frames: int = 100_000) -> None:
    process, rows, picture = psutil.Process(), [], np.full((64, 64, 3), 99, np.uint8)
    with tempfile.TemporaryDirectory() as folder, Recorder(folder, data="x") as recorder:
        for step in range(1, frames + 1):
            recorder.add(picture, values={"x": np.full(100, step, np.float32)})
            if step % (frames // CHECKS) == 0:
                rows.append({"frames": step, "MB": process.memory_info().rss / 1e6})
        (clip,) = recorder.dump()
        rows.append({"frames": "finished", "MB": process.memory_info().rss / 1e6})
        assert clip.data()["x"][:, 0].tolist() == [*range(1, frames + 1)]
    print_table("One clip with 100 floats a frame", rows)
    assert rows[-1]["MB"] < rows[0]["MB"] + 10  # the numbers take 40


def main() -> None:
    one_long_clip()
    clips, _ = soak("Every episode", 1, 100_000, per_episode=True)
    assert [clip.num_frames for clip in clips] == [EPISODE_LENGTH + 1] * (100_000 // EPISODE_LENGTH)

    rare = Event(lambda step: step["reward"] > 0.999, before=10, after=5, limit=2)
    keep = Keep(last=20, best=5, worst=5, max_bytes="300 kB")
    clips, disk = soak("Events and Keep", 256, 30_000, event_trigger=rare, keep=keep)
    assert 10 <= len(clips) <= 30
    assert max(disk) < 0.33  # with the sidecars


if __name__ == "__main__":
    main()
