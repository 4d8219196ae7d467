"""Comparing a folder's factors with those that a plain loop reads before each step."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from torchrec_video import read_clips, read_episodes
from torchrec_video.stored.clip import sidecar_of


class Pushes:
    """Counts the steps since each env's push from the event's own calls, and not from its timer."""

    def __init__(self, env, name, outlasts_resets=False):
        self.outlasts_resets = outlasts_resets  # so it may fire on the step that resets an env
        self.env, self.pushed_on = env, np.full(env.num_envs, math.nan)
        cfg = env.event_manager.get_term_cfg(name)
        push = cfg.func

        def noting_push(env, envs, **params):
            self.pushed_on[slice(None) if envs is None else envs] = env.common_step_counter
            push(env, envs, **params)

        cfg.func = noting_push

    def seconds_since(self):
        """NaN where this episode has had none."""
        steps = self.env.common_step_counter - self.pushed_on
        is_known = steps < self.env.episode_length_buf.numpy() + self.outlasts_resets
        return np.where(is_known, steps * self.env.step_dt, math.nan)


def elements(name, matrix):
    return {f"{name}[{index}]": column.tolist() for index, column in enumerate(matrix.T)}


def play(env, steps, read, strength):
    """Flail, and return what `read` gave before each step, and once more after the last."""
    random, seen = torch.Generator().manual_seed(0), []
    env.reset(seed=0)
    for _ in range(steps):
        seen.append(read())
        with torch.inference_mode():  # as under rsl_rl
            env.step(strength * torch.randn(env.unwrapped.action_space.shape, generator=random))
    return [*seen, read()]


def rows_of(folder):
    table = read_episodes(folder)
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def assert_rows_have(seen, folder):
    """Check every factor of every episode, and return the rows."""
    rows = rows_of(folder)
    for row in rows:
        expected = {name: column[row["env"]] for name, column in seen[row["step"]].items()}
        assert {x: row[x] for x in expected} == pytest.approx(expected, abs=1e-6, nan_ok=True)
    return rows


def factors_of(clip):
    return json.loads(sidecar_of(clip.path).read_text())["factors"]


def assert_clips_have(seen, folder):
    """Check the factors of every clip, and that `list --where` finds those of one terrain."""
    clips = read_clips(folder, undrawn=True)
    for clip in clips:
        expected = {name: column[clip.env] for name, column in seen[clip.step].items()}
        known = {name: x for name, x in expected.items() if isinstance(x, str) or math.isfinite(x)}
        assert factors_of(clip).keys() == {*known, "episode_step"}
        assert {name: factors_of(clip)[name] for name in known} == pytest.approx(known, abs=1e-6)
    terrain = factors_of(clips[0])["terrain"]
    command = ["-m", "torchrec_video", "list", folder, "--undrawn", "--where", f"terrain={terrain}"]
    listed = subprocess.check_output([sys.executable, *command], text=True)
    is_on_it = [factors_of(clip)["terrain"] == terrain for clip in clips]
    assert [clip.path.stem in listed for clip in clips] == is_on_it
    assert not all(is_on_it)
