"""Random runs against a plain model of the rules, which looks at a whole run at once."""

from dataclasses import dataclass, field

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchrl.envs import StepCounter

from tests.kit import Clock, ReusingClock, Tape, attach, gym_vector, story, vector
from torchrec_video import Recorder


@dataclass
class Frame:
    tiles: list
    steps_before: int
    episode: int
    kind: str  # "reset", "masked reset" or "step"
    length: int = 0
    ending: str | None = None


@dataclass
class World:
    """Steps a real env, and writes down what each of its lanes could show."""

    lengths: list
    limit: int
    withholds: bool
    per_episode: bool
    steps: int = 0
    lanes: list = field(default_factory=list)

    def __post_init__(self):
        count = len(self.lengths)
        self.episode, self.time = [0] * count, [0] * count
        self.shown = [(i, 0, 0) for i in range(count)]
        self.pending = ["reset"] * count
        self.lanes = [[] for _ in range(count if self.per_episode else 1)]

    def add(self, row, kind):
        tiles = [self.shown[row]] if self.per_episode else list(self.shown)
        self.lanes[row].append(Frame(tiles, self.steps, self.episode[row], kind, self.time[row]))

    def reset(self, mask):
        for row in range(len(self.lengths)):
            if mask is None or mask[row]:
                if self.time[row] and row < len(self.lanes):
                    last = self.lanes[row][-1]
                    last.ending = last.ending or "truncated"
                self.episode[row] += self.time[row] > 0
                self.time[row] = 0
                self.shown[row] = (row, self.episode[row], 0)
                self.pending[row] = "reset" if mask is None else self.pending[row] or "masked reset"

    def step(self, moved, restarts=()):
        """The rows in `restarts` take no step, and show their next episode's first picture."""
        lanes = [row for row in range(len(self.lanes)) if moved[row] or not self.per_episode]
        for row in lanes:
            if self.pending[row]:
                self.add(row, self.pending[row])
                self.pending[row] = None
        endings = [None] * len(moved)
        for row in restarts:
            self.episode[row], self.time[row] = self.episode[row] + 1, 0
            self.shown[row], self.pending[row] = (row, self.episode[row], 0), "masked reset"
        for row, lengths in enumerate(self.lengths):
            if moved[row]:
                self.time[row] += 1
                if self.time[row] >= lengths[min(self.episode[row], len(lengths) - 1)]:
                    endings[row] = "terminated"
                elif self.time[row] >= self.limit:
                    endings[row] = "truncated"
                if not (self.withholds and endings[row]):
                    self.shown[row] = (row, self.episode[row], self.time[row])
        for row in lanes:
            self.add(row, "step")
            self.lanes[row][-1].ending = endings[row]
        self.steps += 1
        return [ending is not None for ending in endings]


def expected_clips(frames, per_episode, episode_trigger, step_trigger, video_length, skip):
    """Each clip of a lane as (step, pictures)."""
    continuous = episode_trigger is None and step_trigger is None
    by_episode = per_episode or (not continuous and video_length is None)
    runs, current = [], None
    for frame in frames:
        if frame.kind == "step":
            opens = step_trigger and frame.steps_before % step_trigger == 0
        else:
            opens = episode_trigger and frame.episode % episode_trigger == 0
        if frame.kind == "masked reset" and not (opens or per_episode):
            continue
        if opens or (continuous and current is None):
            runs.append(current := [])
        if current is not None:
            current.append(frame)
            if by_episode and frame.ending:
                current = None
    clips = []
    for frames in runs:
        kept = frames[::skip]
        if by_episode and frames[-1].ending and kept[-1] is not frames[-1]:
            kept.append(frames[-1])
        size = video_length or len(kept)
        for first in range(0, len(kept) if continuous else 1, size):
            clips.append(kept[first : first + size])
    return clips


lengths = st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=3), min_size=2, max_size=3)
periods = st.sampled_from([None, None, False, 1, 2, 3, 5])
schedules = st.fixed_dictionaries(
    {
        "per_episode": st.booleans(),
        "episode_trigger": periods,
        "step_trigger": periods,
        "video_length": st.sampled_from([None, None, 1, 2, 4]),
        "skip": st.integers(1, 3),
    }
)
masks = st.lists(st.booleans(), min_size=3, max_size=3)
moves = st.one_of(
    st.just(("step", None)), st.tuples(st.sampled_from(["step", "reset"]), st.none() | masks)
)


def check(world, schedule, clips, tape):
    for row, frames in enumerate(world.lanes):
        found = [(c, v) for c, v in zip(clips, tape.videos, strict=True) if c.env in (None, row)]
        expected = expected_clips(frames, **schedule)
        assert len(found) == len(expected)
        for (clip, video), kept in zip(found, expected, strict=True):
            assert story(video) == [frame.tiles for frame in kept]
            assert clip.num_frames == len(kept)
            if schedule["video_length"] is None:
                assert clip.step == kept[0].steps_before
            if clip.episode is not None and schedule["video_length"] is None and clip.complete:
                assert clip.episode == kept[0].episode
                assert clip.episode_return == (row + 1) * clip.episode_length
                assert clip.terminated == (kept[-1].ending == "terminated")
                if kept[-1].ending:
                    assert clip.episode_length == kept[-1].length
                    assert clip.truncated or clip.terminated


@settings(max_examples=2 * settings.default.max_examples)
@given(
    lengths,
    schedules,
    st.lists(moves, min_size=4, max_size=14),
    st.sampled_from([3, 99]),
    st.data(),
)
def test_resets_partial_steps_and_time_limits(lengths, schedule, moves, limit, data):
    kind = data.draw(st.sampled_from([Clock, ReusingClock]))
    render = data.draw(st.booleans())
    env, recorder, tape = attach(kind(lengths), render=render, **schedule)
    env.append_transform(StepCounter(limit))
    world = World(lengths, limit, False, schedule["per_episode"])
    state = env.reset()
    for move, mask in moves:
        mask = None if mask is None else mask[: len(lengths)]
        if move == "step":
            moved = mask if mask and any(mask) else [True] * len(lengths)
            state = env.rand_action(state)
            if not all(moved):
                state["_step"] = torch.tensor(moved)
            state = env.step_mdp(env.step(state)).exclude("_step")
            mask = world.step(moved)
            state["step_count"] = torch.tensor(world.time).view(-1, 1)
        if mask is None:
            state = env.reset()
        elif any(mask):
            state = state.select("index", "step_count").set(
                "_reset", torch.tensor(mask).view(-1, 1)
            )
            state = env.reset(state).exclude("_reset")
        else:
            continue
        world.reset(mask)
    check(world, schedule, recorder.dump(), tape)
    env.close()


@given(lengths, schedules, st.integers(4, 14), st.sampled_from(["native", "SAME_STEP", "DISABLED"]))
def test_envs_that_reset_themselves(lengths, schedule, steps, mode):
    if mode == "native" and schedule["per_episode"]:
        schedule["step_trigger"] = None  # no such clip opens on a picture of the next episode
    base = Clock(lengths, native=True) if mode == "native" else vector(lengths, mode)
    env, recorder, tape = attach(base, **schedule)
    world = World(lengths, 99, mode != "DISABLED", schedule["per_episode"])
    state = env.reset()
    for _ in range(steps):
        if mode == "SAME_STEP" and all(
            t + 1 >= n[min(e, len(n) - 1)]
            for n, e, t in zip(lengths, world.episode, world.time, strict=True)
        ):
            break  # TorchRL would reset them a second time
        _, state = env.step_and_maybe_reset(env.rand_action(state))
        world.reset(world.step([True] * len(lengths)))
    check(world, schedule, recorder.dump(), tape)
    env.close()


@given(lengths, schedules, st.integers(4, 14), st.booleans())
def test_next_step_autoreset(lengths, schedule, steps, render):
    env, recorder, tape = attach(vector(lengths, "NEXT_STEP"), render=render, **schedule)
    world = World(lengths, 99, False, schedule["per_episode"])
    state, ended = env.reset(), [False] * len(lengths)
    for _ in range(steps):
        transition, state = env.step_and_maybe_reset(env.rand_action(state))
        everyone = bool(transition["next", "done"].all())  # TorchRL then resets them itself
        world.withholds = everyone and not render
        ended = world.step([not e for e in ended], [row for row, e in enumerate(ended) if e])
        if everyone:
            world.reset(ended)
            ended = [False] * len(lengths)
    check(world, schedule, recorder.dump(), tape)
    env.close()


@given(
    lengths,
    schedules,
    st.integers(4, 14),
    st.integers(1, 6),
    st.sampled_from(["one", "many", "until done"]),
)
def test_stored_data_gives_the_clips_of_the_live_run(lengths, schedule, steps, chunk, shape):
    base = Clock(lengths[:1], ()) if shape == "one" else Clock(lengths)
    env, live, live_tape = attach(base, **schedule)
    if shape == "until done":
        chunks = [env.rollout(steps, break_when_any_done=False, break_when_all_done=True)]
    else:
        data = env.rollout(steps, break_when_any_done=False)
        data["collector", "traj_ids"] = data["pixels"][..., 0, 0, 1].long()
        chunks = data.split(chunk, -1)
    tape = Tape()
    stored = Recorder(tape, **schedule)
    for data in chunks:
        stored(data)
    assert stored.dump() == live.dump()
    assert list(map(story, tape.videos)) == list(map(story, live_tape.videos))
    stored.close(), env.close()


class Adding:
    """Steps a Gymnasium vector env, and tells the recorder as a plain loop would."""

    def __init__(self, envs, recorder, mode, form):
        self.envs, self.recorder, self.same_step = envs, recorder, mode == "SAME_STEP"
        self.form, self.buffer = form, np.zeros((envs.num_envs, 8, 8, 3), np.uint8)

    def frames(self):
        if self.form == "function":
            return self.envs.render
        self.buffer[:] = self.envs.render()
        return torch.from_numpy(self.buffer) if self.form == "tensor" else self.buffer

    def reset(self, options=None):
        mask = options and options["reset_mask"]
        self.envs.reset(options=options)
        self.recorder.add(self.frames(), first=mask)

    def step(self, actions):
        _, reward, terminated, truncated, _ = self.envs.step(actions)
        first = terminated | truncated if self.same_step else None
        self.recorder.add(
            self.frames(), reward=reward, terminated=terminated, truncated=truncated, first=first
        )


@settings(max_examples=4 * settings.default.max_examples)
@given(
    lengths,
    schedules,
    st.integers(4, 14),
    st.sampled_from(["NEXT_STEP", "SAME_STEP", "DISABLED"]),
    st.sampled_from(["array", "tensor", "function", "wrap", "wrap entries"]),
    st.none() | st.integers(1, 10),
)
def test_add_and_wrap(lengths, schedule, steps, mode, form, early_reset):
    withholds = mode == "SAME_STEP" and form != "wrap entries"
    if withholds and schedule["per_episode"]:
        schedule["step_trigger"] = None  # no such clip opens on a picture of the next episode
    if (form == "function" and early_reset) or (withholds and form in ("function", "wrap")):
        schedule["skip"] = 1  # a picture that was not rendered in time is gone
    if withholds and schedule["step_trigger"]:  # nor is one kept between clips
        schedule["step_trigger"] = 1 if form in ("array", "tensor") else None
    recorder = Recorder(tape := Tape(), in_keys="pixels" if "entries" in form else None, **schedule)
    envs = gym_vector(lengths, mode)
    env = recorder.wrap(envs) if "wrap" in form else Adding(envs, recorder, mode, form)
    world, nobody = World(lengths, 99, withholds, schedule["per_episode"]), [False] * len(lengths)
    env.reset()
    ended = nobody
    for step in range(steps):
        if step == early_reset:
            env.reset(), world.reset(None)
            ended = nobody
        env.step(envs.action_space.sample())
        ended = world.step([not e for e in ended], [row for row, e in enumerate(ended) if e])
        if mode != "NEXT_STEP" and any(ended):
            if mode == "DISABLED":
                env.reset(options={"reset_mask": np.array(ended)})
            world.reset(ended)
            ended = nobody
    check(world, schedule, recorder.dump(), tape)
    recorder.close()
