"""What the policy wrote goes on the picture that it saw, whichever way the steps come in."""

import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict.nn import TensorDictModule

from tests.kit import Clock, Collector, Tape, attach, gym_vector, single
from torchrec_video import Bars, Draw, Event, Label, Plot, Recorder


def colour_of(pixels):
    return torch.as_tensor(pixels)[..., 0, 0, :].float()


def policy(data):
    data["action"] = torch.zeros(*data.shape, 1, device=data.device)
    return data.set("seen", colour_of(data["pixels"]))


ACTOR = TensorDictModule(
    lambda pixels: (colour_of(pixels)[..., :1] * 0, colour_of(pixels)), "pixels", ["action", "seen"]
)


def run(env, steps):
    data = env.reset()
    for _ in range(steps):
        _, data = env.step_and_maybe_reset(policy(data))


def _mark(tiles, seen):
    """Writes in the last pixel: 1 if `seen` is this picture, 2 if it is absent, else 3."""
    is_right = (tiles[:, :, 0, 0] == seen).all(1)
    tiles[:, 0, -1, -1] = torch.where(is_right, 1, torch.where(seen.isnan().all(1), 2, 3))


PROBE = Draw(_mark, "seen")


def verdicts(video, tile=0):
    """For each frame, "+" for the right value, "." for none and "X" for another picture's."""
    return "".join(" +.X"[mark] for mark in video[:, 7, 8 * tile + 7, 0].tolist())


def test_live_in_a_grid(device):
    env, _, tape = attach(Clock([[2, 99], 99], device=device), overlays=PROBE)
    run(env, 4), env.close()
    assert [verdicts(tape.videos[0], tile) for tile in (0, 1)] == ["++.+.", "++++."]


def test_each_episodes_clip_lacks_only_its_terminal_value():
    env, _, tape = attach(Clock([2, 3]), overlays=PROBE, per_episode=True)
    run(env, 6), env.close()
    assert sorted(map(verdicts, tape.videos)) == ["+++."] * 2 + ["++."] * 3


@pytest.mark.parametrize("skip", [1, 2])
def test_a_clip_that_ends_within_an_episode_gets_its_last_value(skip):
    env, _, tape = attach(Clock([99]), overlays=PROBE, step_trigger=8, video_length=3, skip=skip)
    run(env, 15), env.close()
    assert list(map(verdicts, tape.videos)) == ["+++", "+++"]


def test_flush_delivers_a_finished_clip_that_awaited_the_policy():
    env, recorder, tape = attach(Clock([99]), overlays=PROBE, step_trigger=99, video_length=2)
    run(env, 2), recorder.flush()
    assert list(map(verdicts, tape.videos)) == ["+."]


@pytest.mark.parametrize("per_episode", [False, True])
def test_stored_data_gives_what_live_gave(per_episode):
    env, _, live = attach(Clock([[2, 9], 4]), overlays=PROBE, per_episode=per_episode)
    data = env.rollout(5, ACTOR, break_when_any_done=False)
    env.close()
    with Recorder(stored := Tape(), overlays=PROBE, per_episode=per_episode) as recorder:
        recorder(data)
    assert sorted(map(verdicts, stored.videos)) == sorted(map(verdicts, live.videos))
    assert verdicts(stored.videos[0]).startswith("++.")


def test_an_event_clip_has_each_frames_own_value(device):
    event = Event(lambda step: step["pixels"][:, 0, 0, 2] == 6, before=3, after=2, limit=1)
    env, _, tape = attach(Clock([99, 99], device=device), overlays=PROBE, event_trigger=event)
    run(env, 20), env.close()
    assert list(map(verdicts, tape.videos)) == ["++++++"]


def test_through_add():
    envs = gym_vector([[2, 99], 99], "NEXT_STEP")
    with Recorder(tape := Tape(), overlays=PROBE) as recorder:
        pixels = envs.reset()[0]["pixels"]
        recorder.add(pixels)
        for _ in range(4):
            seen = {"seen": colour_of(pixels)}
            observation, reward, terminated, *_ = envs.step([0, 0])
            pixels = observation["pixels"]
            recorder.add(pixels, reward=reward, terminated=terminated, policy_values=seen)
    assert [verdicts(tape.videos[0], tile) for tile in (0, 1)] == ["++.+.", "++++."]


def test_a_wrapped_envs_action_is_the_policys():
    actions = []
    overlay = Draw(lambda tiles, action: actions.append(action.flatten().tolist()), "action")
    envs = Recorder(Tape(), overlays=overlay).wrap(gym_vector([9, 9], "NEXT_STEP"))
    envs.reset(), envs.step([0, 1]), envs.step([1, 0]), envs.close()
    assert str(actions) == "[[0.0, 1.0], [1.0, 0.0], [nan, nan]]"


def test_a_random_warm_up_shows_as_absent():
    overlays = [PROBE, Label("seen"), Plot("seen"), Bars("seen")]
    env, recorder, tape = attach(single(99, side=128), overlays=overlays)
    collector = Collector(env, ACTOR, frames_per_batch=4, total_frames=8, init_random_frames=4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(collector), collector.shutdown(), recorder.dump()
    assert [warning for warning in caught if "overlay" in str(warning.message)] == []
    marks = tape.videos[-1][:, -1, -1, 0].tolist()
    assert (len(marks), marks[:4].count(1)) == (9, 0)


@settings(max_examples=25)
@given(
    lengths=st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=3), min_size=1, max_size=3),
    options=st.fixed_dictionaries(
        {"per_episode": st.booleans(), "skip": st.integers(1, 3)},
        optional={
            "video_length": st.integers(1, 4),
            "step_trigger": st.integers(1, 5),
            "event_trigger": st.just(Event("done", before=2, after=1)),
        },
    ),
    native=st.booleans(),
)
def test_no_frame_shows_another_pictures_value_or_lacks_its_own(lengths, options, native):
    env, _, tape = attach(Clock(lengths, native=native), overlays=PROBE, **options)
    data, allowed = env.reset(), {}
    for _ in range(9):
        stepped, data = env.step_and_maybe_reset(policy(data))
        for colour, done in zip(stepped["seen"].tolist(), stepped["next", "done"], strict=True):
            # Under native autoreset, an episode's last picture also stands in for the terminal one.
            allowed[tuple(colour)] = (1, 2) if native and done else (1,)
    env.close()
    for video in tape.videos:
        # A grid that ends with an episode is delivered at once, before the policy runs again.
        video = video if options["per_episode"] else video[:-1]
        colours, marks = video[:, ::8, ::8].flatten(0, 2), video[:, 7::8, 7::8, 0].flatten()
        for colour, mark in zip(colours.tolist(), marks.tolist(), strict=True):
            assert not colour[0] or mark in allowed.get(tuple(colour), (2,))
