"""100,000 steps and 5,000 clips. Memory, threads and open files should stay flat."""

import tempfile

import numpy as np
import psutil

from benchmarks.footage import Playback, play
from benchmarks.measure import print_table
from torchrec_video import Label, Outcome, Plot, Recorder, read_clips

STEPS, EPISODE_LENGTH, CHECKS = 100_000, 20, 10


def main() -> None:
    frames = np.random.default_rng(0).integers(100, 140, (EPISODE_LENGTH, 1, 64, 64, 3), "u1")
    process, rows = psutil.Process(), []
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(folder, per_episode=True, overlays=[Label(), Outcome(), Plot()])
        env = Playback(frames, EPISODE_LENGTH).append_transform(recorder)
        for check in range(1, CHECKS + 1):
            play(env, STEPS // CHECKS)
            recorder.dump()
            usage = {"MB": process.memory_info().rss / 1e6, "threads": process.num_threads()}
            rows.append({"steps": check * STEPS // CHECKS} | usage | {"files": process.num_fds()})
        env.close()
        clips = read_clips(folder)
    print_table(f"Soak: {len(clips)} clips", rows)
    assert [clip.num_frames for clip in clips] == [EPISODE_LENGTH + 1] * (STEPS // EPISODE_LENGTH)
    first, last = rows[0], rows[-1]
    assert last["MB"] < 1.05 * first["MB"]
    assert (last["threads"], last["files"]) == (first["threads"], first["files"])


if __name__ == "__main__":
    main()
