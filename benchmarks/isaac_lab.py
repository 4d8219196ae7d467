"""Real Isaac Lab on a CPU: reading its scene, drawing its terrain, and watching its steps.

`make bench-isaac` runs this in Isaac Lab's own environment.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import Row, print_table, seconds
from tests.sims import isaac_assets
from tests.sims.isaac_envs import config, make, rough_ants
from torchrec_video import Event, Recorder, Replay, read_clips, redraw
from torchrec_video.bench.timing import interleave


def on_flat_ground(envs: int) -> Any:
    cfg = rough_ants(envs)
    cfg.scene.terrain.terrain_type = "plane"
    return cfg


def on_large_terrain(envs: int) -> Any:
    """Two million triangles, all of the densest kind."""
    cfg = rough_ants(envs)
    terrain = cfg.scene.terrain.terrain_generator
    terrain.num_rows, terrain.num_cols = 12, 13
    terrain.sub_terrains = {"rough": terrain.sub_terrains["random_rough"]}
    return cfg


def watching(folder: Path) -> Recorder:
    fell = Event("terms/termination", before=100, after=0, limit=2, per=2000, name="fell")
    return Recorder(folder, render=Replay.mujoco(), event_trigger=fell, data=["action", "terms"])


def first_reset(folder: Path, name: str, cfg: Any) -> Row:
    env = make("Isaac-Ant", cfg)
    env.reset()
    plain = seconds(env.reset, 1)
    env = watching(folder).wrap(env)
    added = seconds(env.reset, 1) - plain
    env.close()
    return {"scene": name, "envs": cfg.scene.num_envs, "s added to the first reset": added}


def frames(folder: Path, rounds: int = 5) -> list[Row]:
    """A short clip's time is taken from a long one's, which leaves out the start."""
    lengths, clips, sizes = (20, 220), {}, {}
    for name, cfg in ("flat", on_flat_ground(1)), ("large terrain", on_large_terrain(1)):
        env = make("Isaac-Ant", cfg)
        for length in lengths:
            options = {"step_trigger": 10**6, "video_length": length}
            env = Recorder(folder / f"{name} {length}", render=Replay.mujoco(), **options).wrap(env)
        env.reset()
        for _ in range(max(lengths)):
            env.step(0.3 * torch.randn(env.action_space.shape))
        env.close()
        for length in lengths:
            (clips[name, length],) = read_clips(folder / f"{name} {length}")
        (file,) = clips[name, length].path.parent.glob("mujoco_*")
        sizes[name] = file.stat().st_size / 1e6

    def drawing(clip: Any) -> float:
        return seconds(
            lambda: redraw(clip, Replay.mujoco(markers=False), out=folder / "out.mp4"), 1
        )

    times = interleave({key: lambda x=clip: drawing(x) for key, clip in clips.items()}, rounds)
    rows = []
    for name, size in sizes.items():
        short, long = (statistics.median(times[name, length]) for length in lengths)
        each = (long - short) / (lengths[1] - lengths[0])
        start = short - lengths[0] * each
        rows.append({"ground": name, "MB": size, "s to start": start, "ms a frame": 1e3 * each})
    return [row | {"/ first": row["ms a frame"] / rows[0]["ms a frame"]} for row in rows]


def watched_steps(folder: Path, envs: int = 1024, steps: int = 128) -> list[Row]:
    """The recorder's time is that of the wrapped step, less that of the step inside it."""
    base = make("Isaac-Ant", config("Isaac-Ant", envs)).unwrapped
    inner, own_step = [], base.step

    def timed(action: Any) -> Any:
        began = time.perf_counter()
        result = own_step(action)
        inner.append(time.perf_counter() - began)
        return result

    base.step = timed
    (env := watching(folder).wrap(base)).reset()
    action = torch.zeros(env.action_space.shape)
    whole = [seconds(lambda: env.step(action), 1) for _ in range(steps)]
    env.close()
    ours = statistics.mean(a - b for a, b in zip(whole[32:], inner[32:], strict=True))
    return [
        {"envs": envs, "ms, Isaac Lab": 1e3 * statistics.mean(inner[32:]), "ms, ours": 1e3 * ours}
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        isaac_assets.write_all(assets := (folder := Path(name)) / "assets")
        os.environ["ISAACSIM_ASSET_ROOT"] = str(assets)
        first_reset(folder / "warm", "", config("Isaac-Ant", 4))
        scenes = [("flat", config("Isaac-Ant", envs)) for envs in (4, 4096)]
        scenes.append(("large terrain", on_large_terrain(4)))
        tables = {
            "Reading the scene": [first_reset(folder / "reset", *scene) for scene in scenes],
            "Drawing 320x240 into an MP4": frames(folder),
            "A watched step": watched_steps(folder / "watched"),
        }
    for title, rows in tables.items():
        print_table(title, rows)


if __name__ == "__main__":
    main()
