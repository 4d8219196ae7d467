"""Compares what `Replay.mujoco()` draws with each env's own pictures, and prints a table.

Each env plays two episodes three times: recorded and never rendered, alone, and rendered. The first
two runs must agree to the last bit. An env fails if its pictures differ with no warning, or
if a shape of its files for 3D is not where MuJoCo has it.
"""

import argparse
import concurrent.futures
import contextlib
import faulthandler
import gc
import io
import multiprocessing
import os
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.sims.sweep_envs import FAMILIES
from tests.states.gltf_kit import assert_as_in_mujoco
from tests.wrong_pixels import MAX_WRONG, wrong_pixels
from torchrec_video import Recorder, Replay

EPISODES, STEPS = 2, 2
_SECONDS_AN_ENV = 900


class Result(NamedTuple):
    wrong: int = 0  # pixels, in the worst frame
    warning: str = ""
    error: str = ""

    @property
    def verdict(self):
        if self.error or (self.wrong > MAX_WRONG and not self.warning):
            return "FAILS"
        return "warns" if self.warning else "matches"


def play(player, renders=False):
    """The bytes of all that the env returned, and its pictures."""
    returned, pictures = [], []
    for episode in range(EPISODES):
        for step in range(STEPS + 1):
            returned += as_bytes(player.step() if step else player.reset(seed=episode))
            if renders:
                pictures.append(player.render().copy())
    return returned, pictures


def as_bytes(value):
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [found for part in parts for found in as_bytes(part)]
    return [np.asarray(value).tobytes()]


def replayed(player):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        replay = Replay.mujoco(size=player.size, look=player.look)
        with Recorder(folder, render=replay, per_episode=True, format="png") as recorder:
            player.env = recorder.wrap(player.env)
            returned, _ = play(player)
            clips = recorder.dump()
        assert_as_in_mujoco(clips[-1], frames=[-1])
        frames = [x for clip in clips for x in clip.frames().permute(0, 2, 3, 1).numpy()]
    said = [
        str(x.message) for x in caught if "Replay" in str(x.message) or "draw" in str(x.message)
    ]
    return returned, frames, " ".join(said)


def compare(family, name, pairs):
    recorded, drawn, warning = replayed(family.player(name))
    if recorded != play(family.player(name))[0]:
        return Result(error="The recorded run differs from the plain one.")
    live = play(family.player(name), renders=True)[1]
    if [x.shape for x in drawn] != [x.shape for x in live]:
        return Result(error=f"{len(drawn)} frames were drawn, or in another size. {warning}")
    masks = [wrong_pixels(*pair) for pair in zip(live, drawn, strict=True)]
    worst = max(range(len(masks)), key=lambda index: (masks[index].sum(), index))
    if pairs:
        marked = np.where(masks[worst][..., None], np.uint8([255, 0, 255]), live[worst] // 3)
        pair = np.hstack([live[worst], drawn[worst], marked])
        Image.fromarray(pair).save(pairs / f"{name.replace('/', '_')}.png")
    return Result(int(masks[worst].sum()), warning)


def check(family, name, pairs):
    """In a process of its own, as the libraries' renderers disturb each other."""
    gc.disable()  # dm_control can hang when the collector frees a physics that has rendered
    faulthandler.dump_traceback_later(_SECONDS_AN_ENV, exit=True)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            return compare(FAMILIES[family], name, pairs)
        except Exception:
            return Result(error=traceback.format_exc(-4))


def print_table(results):
    print("\n| library | envs | match | warn | fail | most wrong pixels in a match |")
    print("| --- | --- | --- | --- | --- | --- |")
    for family in dict.fromkeys(family for family, _ in results):
        own = [result for key, result in results.items() if key[0] == family]
        counts = [sum(x.verdict == kind for x in own) for kind in ("matches", "warns", "FAILS")]
        most = max((x.wrong for x in own if x.verdict == "matches"), default="")
        print(f"| {FAMILIES[family].title}", len(own), *counts, f"{most} |", sep=" | ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="+", choices=FAMILIES)
    parser.add_argument("--quick", action="store_true", help="one env of each family")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these envs")
    parser.add_argument("--pairs", type=Path, help="a folder for each env's worst pair, as PNG")
    options = parser.parse_args()
    if options.pairs:
        options.pairs.mkdir(parents=True, exist_ok=True)
    envs = [
        (family, name)
        for family in options.families
        for name in ([FAMILIES[family].quick] if options.quick else FAMILIES[family].names())
        if name in (options.only or [name])
    ]
    context = multiprocessing.get_context("forkserver")
    # TorchRL loads Triton, which crashes if it comes after OSMesa.
    context.set_forkserver_preload(["torchrl", "torchrec_video.recorder"])
    pool = concurrent.futures.ProcessPoolExecutor(os.cpu_count(), context, max_tasks_per_child=1)
    results = {}
    with pool:
        futures = {env: pool.submit(check, *env, options.pairs) for env in envs}
        for env, future in futures.items():
            results[env] = result = future.result()
            print(f"{env[1]}: {result.verdict}, {result.wrong} wrong", *result[1:], flush=True)
    print_table(results)
    return any(result.verdict == "FAILS" for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
