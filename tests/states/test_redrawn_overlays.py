"""`redraw` paints what a live overlay does, to the pixel."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.kit import LOSSLESS, decode, error, rare, slow
from tests.loops_kit import LOOPS, painter, pictures_of, play
from torchrec_video import Event, Label, Outcome, Plot, Recorder, Replay, Text, read_clips, redraw

SIDE, STEPS = 96, 16
KINDS = "grid", "triggered grid", "episode", "triggered env", "event"
KEYS = "reward", "hit", ("deep", "hit"), "observation/seen", "action", "plan/hit"
pytestmark = pytest.mark.filterwarnings("ignore:.*has no room")


def one_clip(kind, chance, count):
    """Only one, as a live scale also covers the clip before."""
    env, at = chance.randrange(count), chance.randrange(1, 8)
    if kind == "grid":
        return {"envs": chance.sample(range(count), chance.randint(min(2, count), count))}
    if kind == "triggered grid":
        return {"step_trigger": lambda step: step == at, "video_length": 8}
    if kind == "triggered env":
        return {"step_trigger": lambda step: step == at, "video_length": 8, "envs": [env]}
    if kind == "episode":
        return {"episode_trigger": lambda x: x == at % 3, "per_episode": True, "envs": [env]}
    when, before, after = chance.choice(["hit", "terminated", "truncated"]), at % 5, at % 3
    event = Event(when, before=before, after=after, limit=1, per=99)
    return {"event_trigger": event, "envs": [env]}


def record(folder, loop, overlays, options, are_states=False):
    if are_states:
        options = options | {"render": Replay(state="observation/colour"), "encoding": LOSSLESS}
    else:
        options = {"format": "png"} | options | pictures_of(loop)
    play(loop, Recorder(folder, overlays=overlays, **options), STEPS, SIDE, are_states)
    (clip,) = read_clips(folder, undrawn=are_states)
    return clip


def wrong_frames(found, expected):
    assert found.shape == expected.shape
    return (found != expected).flatten(1).any(1).nonzero().flatten().tolist()


def redrawn_wrongly(folder, loop, overlays, options):
    """States keep their lossless encoding in `redraw`, which a clip of pixels does not store."""
    live = record(folder / "live", loop, overlays, options)
    clean = record(folder / "clean", loop, [], options, are_states=True)
    assert clean.data().keys() - {"state"} == live.data().keys()
    out = redraw(clean, Replay(painter(SIDE)), out=folder / "new.mp4", overlays=overlays)
    return wrong_frames(decode(out)[:, : live.height, : live.width], decode(live.path))


def cases():
    for row, loop in enumerate(LOOPS):
        for column, kind in enumerate(KINDS):
            yield (slow if (row + 2 * column) % 13 != 8 else pytest.param)(loop, kind)


@pytest.mark.parametrize(("loop", "kind"), list(cases()))
@pytest.mark.parametrize("seed", [0, rare(1), rare(2)])
def test_a_redrawn_clip_has_the_pixels_of_a_live_one(tmp_path, loop, kind, seed):
    chance, count = random.Random(f"{loop} {kind} {seed}"), 1 if "one env" in loop else 3
    options = one_clip(kind, chance, count) | {"data": KEYS, "skip": chance.choice([1, 1, 1, 2])}
    options["success"] = chance.choice([None, "hit", "terminated"])
    captions = chance.choice(["all", ["first", "second", "third"][:count]])
    overlays = [Label("env", "episode", "step", "return", *chance.sample(KEYS, 2)), Outcome()]
    overlays.append(Text(captions, where=chance.choice(["above", "below"])))
    # A redrawn curve lacks the steps before the clip, and those that it skips.
    if options["skip"] == 1 and "triggered" not in kind:
        overlays += [Plot(key, where="below") for key in chance.sample([*KEYS, "deep"], 3)]

    assert redrawn_wrongly(tmp_path, loop, overlays, options) == []


@pytest.mark.parametrize(
    "loop", ["wrap, sb3", slow("transform"), slow("add, when told"), slow("wrap, managers")]
)
def test_a_grids_curve_has_the_action_after_a_reset_that_no_frame_shows(tmp_path, loop):
    overlays = [Plot("action", where="below"), Plot("plan", where="below")]
    options = {"data": ["action", "plan"]}
    assert redrawn_wrongly(tmp_path, loop, overlays, options) == []


def test_a_clip_of_just_a_terminal_frame_shows_the_action_as_absent(tmp_path):
    overlays = [Label("action"), Plot("action", where="below"), Plot("plan", where="below")]
    fell = Event("terminated", before=0, after=0, limit=1, per=99)
    options = {"data": ["action", "plan"], "event_trigger": fell}
    assert redrawn_wrongly(tmp_path, "add, same step", overlays, options) == []


def test_a_grid_of_pixels_gets_each_envs_episode_and_its_tick(tmp_path, written):
    with Recorder(tmp_path, format="png", data="reward", success="won", episode_trigger=False) as r:
        pixels = np.zeros((2, SIDE, SIDE, 3), np.uint8)
        r.add(pixels)
        for step in range(1, 14):
            if step == 13:
                r.start(length=2)
            ended = np.array([step % 2 == 0, step % 5 == 0])
            r.add(pixels, terminated=ended, first=ended, values={"won": np.array([True, False])})
        r.add(pixels, terminated=np.ones(2), values={"won": np.array([True, False])})
    overlays = [Label("episode"), Outcome()]
    last = decode(redraw(read_clips(tmp_path)[0], out=tmp_path / "a.gif", overlays=overlays))[-1]
    assert written == [["ep 6", "ep 2"]] * 2
    assert [last[-1, x, :2].argmax().item() for x in (0, -1)] == [1, 0]  # green, and red
    assert (last[:16, SIDE - 16 : SIDE] > 240).all(2).any()  # the white tick


def test_one_envs_clip_gets_its_own_caption_and_too_few_are_refused(tmp_path):
    options = {"data": "reward", "per_episode": True, "envs": [2], "episode_trigger": 99}
    clip = record(tmp_path / "clean", "add, same step", [], options)

    def drawn(text):
        return decode(redraw(clip, out=tmp_path / "a.gif", overlays=Text(text)))

    assert torch.equal(drawn(["a", "b", "c"]), drawn("c"))
    assert not torch.equal(drawn("a"), drawn("c"))
    with pytest.raises(ValueError, match=r"2 captions for a clip of the envs \[2\]"):
        drawn(["a", "b"])


def test_the_states_of_an_earlier_release_get_overlays(tmp_path):
    def draw(state):
        return np.zeros((SIDE, SIDE, 3), np.uint8)

    overlays = [Label("env", "episode", "step", "return"), Outcome(), Plot(where="below")]
    folder = shutil.copytree(Path(__file__).parents[1] / "stored_states_1", tmp_path / "old")
    with Recorder(tmp_path / "live", overlays=overlays, per_episode=True, format="png") as recorder:
        for episode in range(2):
            recorder.add(draw(None))
            for step in 1, 2:
                recorder.add(draw(None), reward=float(episode), terminated=step == 2)
    clips = redraw(folder, Replay(draw), overlays=overlays), read_clips(tmp_path / "live")
    found, expected = (torch.cat([clip.frames() for clip in each]) for each in clips)
    assert (len(found), wrong_frames(found, expected)) == (6, [])


def test_the_pixels_of_the_first_release_redraw_but_have_no_numbers_for_overlays(tmp_path):
    (clip,) = read_clips(Path(__file__).parents[1] / "stored_version_1")
    found = decode(redraw(clip, out=tmp_path / "a.gif"))
    assert error(found, clip.frames().permute(0, 2, 3, 1)) < 2
    with pytest.raises(ValueError, match="no numbers for overlays"):
        redraw(clip, out=tmp_path / "b.gif", overlays=Label())
