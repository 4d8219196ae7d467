import pytest
import torch
from torchrl.data import LazyMemmapStorage, SliceSampler, TensorDictReplayBuffer

from tests.kit import Clock, Collector, Tape, attach, moments, serial, single, story, vector
from torchrec_video import Recorder


def replayed(batches, **options):
    tape = Tape()
    with Recorder(tape, **options) as recorder:
        for batch in batches:
            assert recorder(batch) is batch
    return list(map(story, tape.videos))


@pytest.mark.parametrize("per_episode", [False, True])
@pytest.mark.parametrize(
    "make", [lambda: serial([3, 4]), lambda: single(3), lambda: vector([3, 50], "SAME_STEP")]
)
def test_a_collectors_batches_give_the_live_clips(make, per_episode):
    env, recorder, tape = attach(make(), per_episode=per_episode)
    collector = Collector(env, None, frames_per_batch=6, total_frames=24, return_same_td=True)
    stored = replayed(collector, per_episode=per_episode)
    recorder.close()
    assert stored == list(map(story, tape.videos))


def test_separate_rollouts_and_pieces_of_one_are_told_apart():
    env, recorder, tape = attach(Clock([4, 50]))
    first, second = (env.rollout(6, break_when_any_done=False) for _ in range(2))
    recorder.close()
    assert replayed([first[:, :4], first[:, 4:], second]) == [story(tape.videos[0])]


def test_time_is_the_named_dimension_and_the_data_is_unchanged(device):
    data = Clock([9, 9], device=device).rollout(3)
    turned, backup = data.permute(1, 0), data.clone()
    assert turned.names == ["time", None]
    assert replayed([turned]) == replayed([data])
    assert (data == backup).all()


def test_memory_mapped_data_longer_than_a_chunk(tmp_path):
    data = single(1000).rollout(150).memmap(tmp_path)
    assert replayed([data]) == [[[(0, 0, t)] for t in range(151)]]


def test_each_slice_of_a_replay_buffers_sample_is_a_clip(tmp_path):
    tape = Tape()
    recorder = Recorder(tape, per_episode=True)
    buffer = TensorDictReplayBuffer(
        storage=LazyMemmapStorage(30, scratch_dir=tmp_path),
        sampler=SliceSampler(slice_len=4, end_key=("next", "done")),
        transform=recorder,
        batch_size=12,
    )
    buffer.extend(single(10).rollout(30, break_when_any_done=False))
    assert recorder.dump() == []
    # In so small a buffer, some slices start just where the one before them ended.
    firsts = torch.cat([buffer.sample()["pixels"][::4, 0, 0, 1:] for _ in range(20)]).tolist()
    recorder.close()
    assert list(map(moments, tape.videos)) == [[(e, t + k) for k in range(5)] for e, t in firsts]


def test_stored_data_cannot_be_rendered():
    with pytest.raises(ValueError, match="in_keys="):
        Recorder(Tape(), render=True)(single().rollout(2))
