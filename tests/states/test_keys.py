"""A key means the same to events, overlays, `data`, `info` and `success`, in every loop."""

import collections
import math
import random

import numpy as np
import pytest

from tests.kit import rare, slow, warnings_as
from tests.loops_kit import LENGTHS, LOOPS, Walker, own_values, pictures_of, play, signal
from torchrec_video import Draw, Event, Recorder, read_clips

STEPS, ABSENT = 14, 9
OF_THE_POLICY = ("action",), ("plan", "hit")
OF_THE_STEP = ("reward",), ("terminated",), ("observation", "seen")
OF_THE_INFO = ("hit",), ("deep", "hit"), ("a/b",)
OPTIONS = "event", "event's function", "overlay", "data", "info", "success", "success's function"


def paths_in(loop):
    paths = [*OF_THE_POLICY, *OF_THE_STEP, *OF_THE_INFO, ("terms", "termination", "terminated")]
    if loop.startswith(("wrap", "transform")):
        paths.append(("own", "hit"))
    if "managers" in loop:
        paths += [("terms", "reward", "a/b"), ("terms", "command", "go")]
    return paths


def spellings(path):
    forms = [path, "/".join(path)]
    return forms if path in OF_THE_POLICY else [*forms, ("next", *path), "/".join(("next", *path))]


def true_values(path, env, episode, steps):
    """For the steps 1, 2 and so on."""
    if path[-1] != "terminated":
        name = "/".join(path).removeprefix("observation/")
        return [signal(name, env, episode, step) for step in range(1, steps + 1)]
    walker = Walker(env)
    walker.episode = episode
    return [float(walker.step(None)[2]) for _ in range(steps)]


def is_withheld(loop, path):
    """Whether the env overwrites it on an episode's last step. To TorchRL, infos are observed."""
    if "native" in loop:
        return path[0] in ("observation", "own") or path in OF_THE_INFO
    return "managers" in loop and path[0] == "observation"


def options_for(loop, path):
    if not is_withheld(loop, path) or path[0] == "own":
        return OPTIONS
    return [x for x in OPTIONS if "function" not in x]  # which gets the arrays as the env gave them


def episodes_of(walkers, loop, path):
    """The entry's values in each episode of each env."""
    episodes = {}
    for walker in walkers:
        for episode, steps in enumerate(
            [*(LENGTHS[walker.index] * 9)[: walker.episode], walker.time]
        ):
            values = episodes[walker.index, episode] = true_values(
                path, walker.index, episode, steps
            )
            if episode < walker.episode and is_withheld(loop, path):
                values[-1] = math.nan
    return episodes


def as_brightness(tiles, value):
    tiles[:] = value.reshape(-1, 1, 1, 1).nan_to_num(ABSENT).byte()


def arguments_for(option, key):
    if option.startswith("event"):
        when = key if option == "event" else lambda step: step[key] > 0
        return {"event_trigger": Event(when, before=0, after=0, limit=9, per=1)}
    return {"per_episode": True} | {
        "overlay": {"overlays": Draw(as_brightness, key)},
        "data": {"data": [key]},
        "info": {"info": {"last": key}},
        "success": {"success": key},
        "success's function": {"success": lambda step: step.get(key) > 0},
    }[option]


def check(option, path, clips, episodes):
    if option.startswith("event"):
        expected = []
        for (env, episode), values in episodes.items():
            flags = np.array([0, *values]) > 0
            expected += [(env, episode, x + 1) for x in np.flatnonzero(flags[1:] & ~flags[:-1])]
        found = [(x.env, x.episode, x.data()["episode_step"][0]) for x in clips if x.event]
        assert sorted(found) == sorted(expected) != []
        return
    whole = [clip for clip in clips if clip.complete and not clip.event]
    assert len(whole) >= 3
    frames = slice(-1) if path in OF_THE_POLICY else slice(1, None)
    for clip in whole:
        values = episodes[clip.env, clip.episode]
        if option == "overlay":
            assert (
                clip.frames()[frames, 0, 0, 0].tolist()
                == np.nan_to_num(values, nan=ABSENT).tolist()
            )
        elif option == "data":
            found = clip.data()["/".join(path)][frames].ravel().tolist()
            assert found == pytest.approx(values, nan_ok=True)
        elif option == "info":
            assert clip.info == ({} if math.isnan(values[-1]) else {"last": values[-1]})
        else:
            assert clip.success == any(value > 0 for value in values)


def record_and_check(folder, loop, path, keys):
    """`keys` has the spelling for each option of one recorder."""
    arguments = pictures_of(loop) | {"format": "png", "data": "reward"}
    if path[0] == "own":
        arguments["values"] = own_values
    for option, key in keys.items():
        arguments |= arguments_for(option, key)
    with warnings_as("error"):
        walkers = play(loop, Recorder(folder, **arguments), STEPS)
    for option in keys:
        check(option, path, read_clips(folder), episodes_of(walkers, loop, path))


def cases():
    """`make test` has every loop and every kind of key, and `make test-slower` each pair."""
    for row, loop in enumerate(LOOPS):
        for column, path in enumerate(paths_in(loop)):
            is_quick = (row + column) % 10 == 0 or column > 9
            yield (pytest.param if is_quick else slow)(loop, "|".join(path))


@pytest.mark.parametrize(("loop", "name"), list(cases()))
def test_a_key_means_the_same_to_every_option(tmp_path, loop, name):
    choose, path = random.Random(f"{loop} {name}").choice, tuple(name.split("|"))
    forms = collections.defaultdict(list)  # a key, and for some options a function
    for option in options_for(loop, path):
        forms[option.partition("'")[0]].append(option)
    keys = {choose(options): choose(spellings(path)) for options in forms.values()}
    for are_events in True, False:  # alone, events take their steps in blocks
        if own := {x: key for x, key in keys.items() if x.startswith("event") == are_events}:
            record_and_check(tmp_path / str(are_events), loop, path, own)


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("loop", [(slow if "managers" in x else rare)(x) for x in LOOPS])
def test_so_it_does_where_no_other_option_names_it(tmp_path, loop, option):
    chance = random.Random(f"{loop} {option}")
    paths = [path for path in paths_in(loop) if option in options_for(loop, path)]
    for at, path in enumerate(chance.sample(paths, 2)):
        record_and_check(tmp_path / str(at), loop, path, {option: chance.choice(spellings(path))})


@pytest.mark.parametrize("option", ["event", "info", "success"])
@pytest.mark.parametrize("loop", ["wrap, managers", slow("transform, native autoreset")])
def test_the_next_episodes_observation_does_not_count_for_the_one_that_ended(
    tmp_path, loop, option
):
    record_and_check(tmp_path, loop, ("observation", "seen"), {option: "observation/seen"})
