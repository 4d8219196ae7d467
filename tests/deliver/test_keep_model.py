"""Random runs that mix every kind of clip, against what `Keep` promises."""

import contextlib
import itertools
import os
import random
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

from torchrec_video import Clip, Event, Keep, Recorder, read_clips
from torchrec_video.encode.tee import Tee

MOVES = ["episode"] * 4 + ["request", "start", "dump", "event", "crash", "failure", "restart"]


@dataclass
class Seen:
    """A clip that has ended, from a twin of the run that keeps everything."""

    clip: Clip
    size: int
    is_requested: bool

    @property
    def is_crash(self):
        return self.clip.event == "crash"

    @property
    def is_whole(self):
        return self.clip.complete and self.clip.terminated


class Run:
    """One rank's job, through its restarts. `info` numbers the clips as they end."""

    def __init__(self, folder, keep, rank, has_events):
        self.folder, self.keep, self.rank, self.has_events = folder, keep, rank, has_events
        self.steps = self.ended = 0
        folder.mkdir(exist_ok=True)
        self.restart()

    def restart(self):
        def number():
            self.ended += 1
            return self.ended

        options = {"keep": self.keep, "step": lambda: self.steps, "info": {"n": number}}
        options |= (
            {"episode_trigger": 1, "event_trigger": Event("odd", before=2, after=1)}
            if self.has_events
            else {}
        )
        self.recorder = Recorder(self.folder, per_episode=True, format="gif", **options)

    def play(self, move, length, reward, side):
        recorder, noise = self.recorder, np.random.default_rng(length)
        side = 8 if self.has_events else side

        def add(odd=False, **flags):
            picture = noise.integers(1, 256, (side, side, 3), np.uint8)
            try:
                recorder.add(picture, values={"odd": odd}, **flags)
            finally:  # which call reports a failed write differs between a run and its twin
                self.steps += bool(flags)

        recorder.start("asked") if move == "start" else None
        add(), add(reward=reward), add(move == "event", reward=reward), recorder.flush()
        recorder.start("asked") if move == "request" else None
        if move in ("crash", "restart"):
            with contextlib.suppress(ZeroDivisionError), recorder:
                1 / (move == "restart")
            return self.restart()
        if move == "dump":
            return recorder.dump()
        full = mock.patch.object(Tee, "_put", side_effect=OSError("full"))
        with full if move == "failure" else contextlib.nullcontext():
            for step in range(length + 1):
                with contextlib.suppress(RuntimeError):
                    add(reward=reward, terminated=step == length)
            with contextlib.suppress(RuntimeError):
                recorder.flush()
        return None

    def clips(self):
        mine = [clip for clip in read_clips(self.folder) if f"rank{self.rank}" in clip.path.name]
        seen = [Seen(clip, clip.path.stat().st_size, "asked" in clip.tag) for clip in mine]
        return {x.clip.info["n"]: x for x in sorted(seen, key=lambda x: x.clip.info["n"])}


def extremes(keep, clips):
    """Those of the whole episodes, with and without the requested ones."""
    found, stretch = set(), lambda x: x.clip.step // (keep.per or 10**9)
    for part, asked in itertools.product({stretch(x) for x in clips.values()}, [False, True]):
        rivals = {
            n: x.clip.episode_return
            for n, x in clips.items()
            if x.is_whole and x.is_requested <= asked and stretch(x) == part
        }
        found |= {*sorted(rivals, key=rivals.get)[: keep.worst or 0]}
        found |= {*sorted(rivals, key=lambda n: -rivals[n])[: keep.best or 0]}
    return found


def check(keep, seen, before, held):
    """`before` is what was held before the clips that have just ended."""
    assert held.keys() <= seen.keys()
    asked = {n for n, x in seen.items() if x.is_requested}
    crashes = [n for n, x in seen.items() if x.is_crash]
    assert {*crashes[-1:], *asked & {max(seen, default=0)} - before} <= held.keys()
    if keep.max_bytes:
        staying = {*crashes[-1:], max(held, default=0)}
        assert sum(x.size for n, x in held.items() if n not in staying) <= keep.max_bytes
        if sum(held[n].size for n in staying & held.keys()) <= keep.max_bytes:
            assert sum(x.size for x in held.values()) <= keep.max_bytes
        return
    whole = [n for n, x in seen.items() if x.is_whole][-keep.last :] if keep.last else asked
    newest = [n for n in seen if n not in crashes][-keep.last :] if keep.last else []
    must = {*extremes(keep, seen), *crashes, *newest} | ({*whole} if not keep.last else set())
    assert must <= held.keys()
    if any(x.is_whole for x in seen.values()) and not keep.last:
        assert held.keys() == must
    spare = held.keys() - must - asked
    assert not keep.last or not any(x.is_whole for x in seen.values()) or len(spare) <= keep.last


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAMS", 13))))
def test_a_random_run_keeps_the_promises(seed, tmp_path, monkeypatch):
    pick = random.Random(seed).choice
    counts = {name: pick([None, 1, 2]) for name in ("last", "best", "worst")}
    counts["best"] = counts["best"] or int(not (counts["last"] or counts["worst"]))
    per = pick([None, 20]) if counts["best"] else None
    keep = Keep(**counts, per=per, max_bytes=pick([None, None, 4000, 20000]), resume=True)
    has_events = pick([False, True])
    ranks = [
        [Run(tmp_path / name, rule, rank, has_events) for name, rule in (("a", None), ("b", keep))]
        for rank in range(2)
    ]
    for _ in range(20):
        twin, run = pick(ranks)
        monkeypatch.setenv("RANK", str(run.rank))
        move = pick(MOVES), pick([0, 1, 5]), pick([-2, 1, 3]), pick([8, 8, 24])
        before, known = run.clips(), twin.clips().keys()
        twin.play(*move), run.play(*move)
        seen, held = twin.clips(), run.clips()
        check(keep, seen, known, held)
        offered = {n: x for n, x in seen.items() if n in before or n not in known}
        if len(offered) == len(before) + 1 and extremes(keep, offered) - held.keys():
            # It went for its size, so no lesser clip is left but the newest.
            lesser = held.keys() - extremes(keep, offered) - {max(held)}
            assert all(held[n].is_crash for n in lesser)
    for twin, run in ranks:
        twin.recorder.close(), run.recorder.close()
