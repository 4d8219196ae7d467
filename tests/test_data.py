"""`data=`: each row belongs to its frame, in every kind of loop."""

import errno
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.adapters.test_reference_model import lengths, schedules
from tests.kit import Clock, GymClock, ReusingClock, Tape, gym_vector, run, story, vector
from torchrec_video import Event, Keep, Recorder, read_clips

FRAME = np.full((8, 8, 3), 9, np.uint8)


def check_rows(clip, key, action_of):
    """A `Clock`'s pixels say its env, episode and step, and each step pays 1 + the env."""
    data, frames = clip.data(), story(clip.frames().permute(0, 2, 3, 1))
    assert {len(array) for array in data.values()} == {clip.num_frames}
    if len(frames[0]) == 1:
        data = {name: array[:, None] for name, array in data.items()}
    seen, acted = (
        data.get(f"{x}.present", np.ones(data["reward"].shape, bool)) for x in (key, "action")
    )
    for t, tiles in enumerate(frames):
        for cell, (env, episode, time) in enumerate(tiles):
            step, ended = data["episode_step"][t, cell], data["terminated"][t, cell]
            assert step == time or (ended and step == time + 1)  # if its picture was withheld
            assert data["return"][t, cell] == step * (env + 1)
            assert data["reward"][t, cell] == (env + 1) * (step > 0)
            if seen[t, cell]:
                assert data[key][t, cell, 0, 0].tolist() == [env + 1, episode, step]
            else:
                assert ended
                assert not data[key][t, cell].any()
            if acted[t, cell] and "action" in data:
                assert not ended or action_of is None
                assert action_of is None or data["action"][t, cell] == action_of(env, episode, time)
            else:
                assert ended or t == len(frames) - 1


@given(
    lengths,
    schedules,
    st.sampled_from(["plain", "reused", "native", "stored", "NEXT_STEP", "SAME_STEP"]),
    st.booleans(),
)
def test_torchrl(tmp_path_factory, lengths, schedule, way, has_events):
    lengths = [[n + 1 for n in each] for each in lengths]
    events = [Event("terminated", before=3)] * has_events
    options = schedule | {"data": ["action", "pix*"], "event_trigger": events, "format": "png"}
    recorder = Recorder(tmp_path_factory.mktemp("data"), **options)
    kind = ReusingClock if way == "reused" else Clock
    base = vector(lengths, way) if way.isupper() else kind(lengths, native=way == "native")
    env, steps = base if way == "stored" else base.append_transform(recorder), []
    state = env.reset()
    for _ in range(12):
        state = env.rand_action(state)
        if not way.isupper():
            state["action"] = torch.tensor(base.time).view(-1, 1) + 0.5
        transition, state = env.step_and_maybe_reset(state)
        steps.append(transition.clone())
    if way == "stored":
        recorder(torch.stack(steps, 1).refine_names(None, "time"))
    for clip in recorder.dump():
        check_rows(clip, "pixels", None if way.isupper() else lambda env, episode, time: time + 0.5)
    recorder.close()


@given(lengths, schedules, st.sampled_from(["NEXT_STEP", "SAME_STEP", "DISABLED"]), st.booleans())
def test_wrap(tmp_path_factory, lengths, schedule, mode, renders):
    lengths = [[n + 1 for n in each] for each in lengths]
    options = schedule | {"in_keys": None if renders else "pixels", "format": "png"}
    options |= {"data": ["action", "observation"], "event_trigger": Event("terminated", before=3)}
    recorder = Recorder(tmp_path_factory.mktemp("data"), **options)
    (env := recorder.wrap(base := gym_vector(lengths, mode))).reset()
    for _ in range(12):
        done = env.step(np.array([member.time % 2 for member in base.envs]))[2]
        if mode == "DISABLED" and done.any():
            env.reset(options={"reset_mask": done})
    for clip in recorder.dump():
        check_rows(clip, "observation/pixels", lambda env, episode, time: time % 2)
    env.close()


def record(folder, rows, **options):
    with Recorder(folder, **{"data": "*", "format": "gif"} | options) as recorder:
        recorder.add(FRAME)
        for values in rows:
            recorder.add(FRAME, reward=np.float16(1), values=values)
    return read_clips(folder)[-1]


@pytest.mark.parametrize("has_events", [False, True])
def test_values_keep_their_dtype_and_every_bit(tmp_path, has_events):
    values = {"big": np.uint64(2**64 - 1), "int": torch.tensor(2**62 + 1), "flag": True}
    values |= {"f8": [0.1, -0.0], "nested": {"a/b": np.float16(0.1)}}
    values |= {"bf": torch.tensor(0.1, dtype=torch.bfloat16)}
    events = [Event(lambda step: True, after=9)] * has_events
    data = record(tmp_path, [values] * 2, event_trigger=events).data()
    found = {name: (str(x.dtype), x[-1].tolist()) for name, x in data.items() if "." not in name}
    assert found == {
        "big": ("uint64", 2**64 - 1),
        "int": ("int64", 2**62 + 1),
        "flag": ("bool", True),
        "f8": ("float64", [0.1, 0]),
        "nested/a/b": ("float16", float(np.float16(0.1))),
        "bf": ("float32", values["bf"].item()),
        "reward": ("float16", 1),
        "return": ("float64", 2),
        "episode_step": ("int64", 2),
        "terminated": ("bool", False),
        "truncated": ("bool", False),
    }
    assert (data["int"][0], data["int.present"].tolist()) == (0, [False, True, True])
    assert (np.isnan(data["f8"][0]).all(), np.signbit(data["f8"][1, 1])) == (True, True)


def test_a_long_clip_has_its_gaps_in_place_and_takes_flat_memory(tmp_path):
    def rows():
        for t in range(1, 2001):
            if t in (500, 2000):
                sizes.append(tracemalloc.get_traced_memory()[0])
            yield {"x": np.full(1000, t)} | ({"late": t} if t in (1200, 1900) else {})

    sizes = []
    tracemalloc.start()
    data = record(tmp_path, rows()).data()
    tracemalloc.stop()
    assert (data["x"][:, -1].tolist(), sizes[1] - sizes[0] < 4e6) == ([*range(2001)], True)
    assert (
        data["late"].nonzero()[0].tolist()
        == data["late.present"].nonzero()[0].tolist()
        == [1200, 1900]
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"x": "words"}], "'x'.*text"),
        ([{"x": [1]}, {"x": [1, 2]}], r"'x'.*from \[1\] to \[2\]"),
        ([{"x": np.zeros(65537)}], "'x'.*65,536"),
        ([{"return": 3}], "'return'.*of its own"),
    ],
)
def test_an_entry_that_cannot_be_saved_is_named_and_the_clip_is_kept(tmp_path, rows, message):
    with pytest.raises(ValueError, match=message):
        record(tmp_path, rows)
    (clip,) = read_clips(tmp_path)
    assert clip.data()["episode_step"].tolist() == [*range(len(rows) + 1)]


def test_data_needs_a_folder_and_a_missing_key_gives_a_warning(tmp_path):
    with pytest.raises(ValueError, match="Add a folder"):
        Recorder(Tape(), data="action")
    with pytest.warns(UserWarning, match="'acton'.*'x'"):
        record(tmp_path, [{"x": 1}], data=["acton", "reward", "return"])


def test_note_goes_on_the_picture_that_the_policy_saw(tmp_path):
    recorder = Recorder(tmp_path, data="value", per_episode=True)
    (env := recorder.wrap(GymClock(3))).reset()
    for time in range(3):
        recorder.note(value=torch.tensor(time * 1.5, requires_grad=True)), env.step(0)
    np.testing.assert_equal(recorder.dump()[0].data()["value"], [0, 1.5, 3, np.nan])


def test_the_numbers_are_renamed_counted_and_deleted_with_their_clip(tmp_path):
    (tmp_path / "video_000000.npz").write_text("mine")
    lengths, folders = [], [tmp_path, tmp_path / "copy"]
    keep = [lambda clip: not lengths.append(len(clip.data()["x"])), Keep(max_bytes=40000)]
    with Recorder(folders, data="x", format="gif", keep=keep, video_length=99) as recorder:
        for _ in range(4):
            recorder.add(FRAME, values={"x": np.ones(2000)}), recorder.dump("eval")
    names = sorted(file.name for file in tmp_path.glob("*.npz"))
    assert names == ["video_000000.npz", "video_000003_eval.npz", "video_000004_eval.npz"]
    assert [clip.data()["x"].shape for clip in read_clips(tmp_path)] == [(1, 2000)] * 4
    assert lengths == [1] * 4


def test_a_clip_without_numbers_claims_no_file(tmp_path):
    clip = record(tmp_path, [{}], data=())
    np.savez(clip.path.with_suffix(".npz"), mine=[1])
    assert clip.data() == {}


def test_numbers_that_cannot_be_written_cost_no_frames(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "open", full)
    with pytest.raises(RuntimeError, match=r"\.npz.*No space"):
        record(tmp_path, [{"x": 1}])
    (clip,) = read_clips(tmp_path)
    assert (clip.num_frames, clip.data(), len(list(tmp_path.iterdir()))) == (2, {}, 2)


def test_each_camera_has_the_numbers_and_an_early_reset_truncates(tmp_path):
    options = {"in_keys": {"a": "pixels", "b": "pixels"}, "per_camera": True, "per_episode": True}
    env = Clock([9]).append_transform(recorder := Recorder(tmp_path, data="action", **options))
    run(env, 2), env.reset()
    assert [c.data()["truncated"].tolist() for c in recorder.dump()] == [[False, False, True]] * 2
