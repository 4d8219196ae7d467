"""Each test fails if TorchRL changes something private that the recorder relies on."""

import functools
import gc
import operator
import weakref

import pytest
import torch
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.envs import GymEnv, ParallelEnv, SerialEnv, StepCounter, Transform
from torchrl.record import CSVLogger, VideoRecorder

from tests.kit import Clock, needs, run, single
from torchrec_video.deliver import destinations
from torchrec_video.simulators.layers import torchrls_inner_env
from torchrec_video.simulators.members import on_first_member, on_members
from torchrec_video.torchrl import internals


def test_the_native_autoreset_flag_stops_torchrl_from_resetting_and_reaches_wrappers():
    base = Clock([2, 9], native=True)
    env = base.append_transform(StepCounter())
    data = env.reset()
    base._reset = pytest.fail
    run(env, 3, data)
    assert (internals.resets_natively(env), internals.resets_natively(single())) == (True, False)


def test_the_inner_env_of_a_wrapper():
    assert torchrls_inner_env(GymEnv("CartPole-v1")).spec.id == "CartPole-v1"
    assert torchrls_inner_env(single()) is None


@pytest.mark.parametrize("kind", [SerialEnv, ParallelEnv])
def test_asking_some_workers_leaves_the_env_working_and_collectable(kind):
    makers = [functools.partial(single, first=i) for i in range(3)]
    env = kind(3, makers, **{"mp_start_method": "fork"} if kind is ParallelEnv else {})
    for _ in range(2):  # a restarted env has new pipes
        env.reset()
        with pytest.raises(AttributeError, match="missing"):
            on_first_member(env, operator.attrgetter("missing"))
        assert list(on_members(env, operator.attrgetter("first"), [0, 2])) == [0, 2]
        run(env, 1)
        env.close()
    alive = weakref.ref(env)
    del env
    gc.collect()
    assert alive() is None


def test_without_prefix(tmp_path):
    needs("torchrl", "0.15")
    logger = CSVLogger("run", tmp_path)
    prefixed = logger.with_prefix("a").with_prefix("b")
    assert (prefixed._logger, prefixed.prefix) == (logger, "a/b")


def test_hidden_step_mask():
    seen = []
    env = Clock([9] * 3, locked=False).append_transform(
        lambda data: seen.append(internals.hidden_step_mask()) or data
    )
    env.step(env.rand_action(env.reset()).set("_step", torch.tensor([True, False, True])))
    assert (seen[0], seen[-1].tolist()) == (None, [True, False, True])


def test_sampled_slice_ends():
    seen = []
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(9),
        sampler=SliceSampler(slice_len=2, end_key=("next", "done")),
        transform=lambda data: seen.append(internals.sampled_slice_ends()) or data,
    )
    buffer.extend(single(9).rollout(9))
    buffer.sample(4)
    assert seen[-1].flatten().tolist() == [False, True, False, True]


def test_the_private_hooks_are_called_in_this_order():
    needs("torchrl", "0.15")
    calls = []
    names = ["_reset_env_preprocess", "_reset", "_inv_call", "_step", "_post_step_mdp_hooks"]

    def noting(name):
        def hook(self, *data):
            calls.append(name)
            return data if name == names[-1] else data[-1]

        return hook

    spy = type("Spy", (Transform,), {name: noting(name) for name in names})
    run(single().append_transform(spy()), 1)
    assert calls == names


def test_all_done_and_animate_need_only_the_flags_and_the_frames():
    needs("torchrl", "0.15")
    pytest.importorskip("matplotlib").use("Agg")
    recorder = VideoRecorder(None, "video")
    results = Clock([1, 2]).rollout(2, break_when_any_done=False)["next"]
    assert [internals.all_done(recorder, result) for result in results.unbind(1)] == [False, True]
    assert len(list(internals.animate([torch.zeros(3, 4, 4)] * 2).new_frame_seq())) == 2


def test_the_classes_of_loggers_in_another_process():
    needs("torchrl", "0.15")
    from torchrl.record.loggers import process

    client = getattr(process, destinations.PROCESS_CLIENT)
    assert destinations.SERVICE_CLIENT in [parent.__name__ for parent in client.__mro__]


def test_a_later_torchrl_that_lacks_a_private_name_is_refused(monkeypatch):
    needs("torchrl", "0.15")
    monkeypatch.setattr(internals, "_VERSION", (0, 99))
    internals.check_version.__wrapped__()
    monkeypatch.setattr(internals, "_NAMES", ["_renamed"])
    with pytest.raises(RuntimeError, match="no longer has _renamed"):
        internals.check_version.__wrapped__()
