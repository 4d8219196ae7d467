"""Ordinary envs that could be misread."""

import functools

import gymnasium
import pytest
import torch
from torchrl.envs import (
    AsyncEnvPool,
    BatchSizeTransform,
    DMControlEnv,
    FrameSkipTransform,
    GymEnv,
    GymWrapper,
    ObservationNorm,
    ParallelEnv,
    RenameTransform,
    SerialEnv,
    StepCounter,
    ToTensorImage,
    Transform,
    set_gym_backend,
)

from tests.kit import (
    Clock,
    GymClock,
    Tape,
    attach,
    moments,
    needs,
    picture,
    run,
    single,
    story,
    vector,
)
from torchrec_video import Camera, Recorder


class BoxClock(GymClock):
    """Its observation is the picture itself, as in Atari."""

    observation_space = GymClock.observation_space["pixels"]

    def reset(self, **options):
        return super().reset(**options)[0]["pixels"], {}

    def step(self, action):
        observation, *rest = super().step(action)
        return observation["pixels"], *rest


def box_vector():
    makers = [functools.partial(BoxClock, n, i) for i, n in enumerate([3, 50])]
    mode = gymnasium.vector.AutoresetMode.SAME_STEP
    with set_gym_backend("gymnasium"):
        return GymWrapper(gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode))


@pytest.mark.parametrize("form", ["plain", "renamed floats", "in a SerialEnv"])
@pytest.mark.parametrize("per_episode", [False, True])
def test_a_same_step_env_shows_the_terminal_picture_that_it_gives(form, per_episode):
    needs("gymnasium", "1.1")
    base, key = SerialEnv(1, box_vector) if "Serial" in form else box_vector(), "observation"
    if form == "renamed floats":
        base.append_transform(RenameTransform([key], [key := "pixels"]))
        base.append_transform(ToTensorImage())
    env, _, tape = attach(base, in_keys=key, per_episode=per_episode)
    run(env, 3), env.close()
    assert [t for _, t in moments(tape.videos[0])] == [0, 1, 2, 3]


def test_a_withheld_picture_that_was_normalised_is_still_no_flash():
    base = vector([2, 50], "SAME_STEP").append_transform(ToTensorImage())
    base.append_transform(ObservationNorm(-1.0, 2.0, in_keys=["pixels"]))
    env, _, tape = attach(base, in_keys=Camera("pixels", range=(-1, 1)))
    run(env, 2), env.close()
    assert [t for _, t in moments(tape.videos[0])] == [0, 1, 1]


def rendering(shape, count=2, **options):
    class Shaped(Clock):
        def render(self):
            return shape(super().render())

    env, recorder, tape = attach(Shaped([9] * count), render=True, **options)
    run(env, 1), recorder.close()
    return tape.videos[0][1]


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("kind", [tuple, list])
def test_as_many_batches_as_envs_are_cameras(count, kind):
    shown = rendering(lambda x: kind(x + 10 * n for n in range(count)), count, layout="vertical")
    assert shown[::8, ::8, 0].tolist() == [
        [1 + env + 10 * n for n in range(count)] for env in range(count)
    ]


def test_gray_batches_and_missing_cameras_in_a_tuple():
    assert rendering(lambda x: (x[..., 0], x[..., 0] + 10))[0, ::8, 0].tolist() == [1, 11, 2, 12]
    assert rendering(lambda x: (x, None))[0, ::8, 0].tolist() == [1, 2]


def test_three_planes_from_three_envs_need_the_channels_argument():
    with pytest.raises(ValueError, match=r"\[3, 8, 8\].*channels='first'"):
        rendering(lambda x: x[..., 0], 3)
    first, last = (
        rendering(lambda x: x[..., 0], 3, in_keys=Camera("pixels", channels=side))
        for side in ("first", "last")
    )
    assert first[::8, ::8].tolist() == [[[1, 2, 3]]]
    assert last[::8, ::8, 0].tolist() == [[1, 2], [3, 0]]


def test_an_env_that_renders_by_ids_is_asked_for_the_chosen_ones():
    class Pool(Clock):
        def render(self, env_ids=None):
            return super().render()[[0] if env_ids is None else env_ids]

    env, _, tape = attach(Pool([9] * 3), render=True, envs=[2, 1])
    run(env, 1), env.close()
    assert story(tape.videos[0])[1] == [(2, 0, 1), (1, 0, 1)]


def test_choosing_among_envs_that_share_one_image_is_warned_about():
    with pytest.warns(UserWarning, match="envs= cannot choose") as caught:
        rendering(lambda x: x[0], envs=[1])
    assert len(caught) == 1


METRES = torch.linspace(0.5, 3, 64).view(8, 8)
IDS = torch.arange(64).view(8, 8) % 5


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("depth", METRES, "depth"),
        ("distance_to_image_plane", METRES[..., None], "depth"),
        ("wrist_depth", (METRES * 1000).to(torch.uint16), "depth"),
        ("segmentation", IDS, "segmentation"),
        ("instance_ids", IDS.byte(), "segmentation"),
    ],
)
def test_depth_and_ids_beside_colour_are_known_by_name(name, values, kind):
    colour = torch.full((8, 8, 3), 9, dtype=torch.uint8)
    shown = picture({"camera": {"rgb": colour, name: values}}, in_keys="camera")
    assert torch.equal(shown[:, 8:], picture(values, in_keys=Camera("pixels", kind=kind)))
    assert torch.equal(shown[:, :8], colour)


def test_metres_under_any_other_name_are_an_error_that_names_the_kind():
    with pytest.raises(ValueError, match=r"kind='depth'.*range="):
        picture({"camera": {"z": METRES}}, in_keys="camera")


@pytest.mark.parametrize(
    ("background", "spot", "side", "expected"),
    [
        (0.6, 2.5, 1, 153),
        (0.6, 255, 1, 153),
        (0.6, -0.3, 1, 153),
        (0.6, -1, 1, 153),
        (0.6, -1, 4, 204),  # a small black object in -1..1
        (0, 200, 2, 0),  # a small sprite in 0..255
        (1, 200, 2, 1),
    ],
)
def test_the_bulk_of_the_pixels_decides_the_range(background, spot, side, expected, device):
    frame = torch.full((64, 64, 3), float(background), device=device)
    frame[:side, :side] = spot
    shown = picture(frame)
    assert shown[-1, -1, 0] == expected
    assert spot != 200 or shown[0, 0, 0] == 200


def test_a_stray_reading_does_not_flatten_depth_or_sixteen_bits():
    depth = (
        torch.linspace(0.5, 3, 4096)
        .view(64, 64)
        .index_put((torch.tensor(0),) * 2, torch.tensor(1e4))
    )
    shown = picture(depth, in_keys=Camera("pixels", kind="depth"))
    assert len(shown.view(-1, 3).unique(dim=0)) > 100
    gray = torch.full((64, 64), 200).index_put((torch.tensor(0),) * 2, torch.tensor(60000))
    assert picture(gray.to(torch.uint16))[-1, -1, 0] == 200


def test_leaving_the_guessed_range_is_warned_about_once():
    env = single().append_transform(
        lambda d: d.set("f", d["pixels"][..., 2:].expand(8, 8, 3) * 9 + 0.5)
    )
    env, recorder, _ = attach(env, in_keys="f")
    with pytest.warns(UserWarning, match=r"'f' now lies outside 0 to 1.*range=") as caught:
        run(env, 5), recorder.close()
    assert len(caught) == 1


@pytest.mark.parametrize("options", [{}, {"envs": 2, "per_episode": True}])
def test_a_later_change_of_batch_size_changes_no_clip(options):
    def clips(*later):
        env, recorder, tape = attach(Clock([2, 3, 9, 9]), **options)
        for transform in later:
            env.append_transform(transform)
        run(env, 7)
        return recorder.dump(), list(map(story, tape.videos))

    assert clips(BatchSizeTransform(reshape_fn=lambda data: data.reshape(2, 2))) == clips()


class Brighten(Transform):
    def _call(self, data):
        data["pixels"].add_(100)
        return data

    def _reset(self, request, data):
        return self._call(data)


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    ("native", "options"),
    [
        (True, {}),
        (True, {"per_episode": True}),
        (False, {"episode_trigger": 2}),
        (False, {"per_episode": True, "skip": 3}),
    ],
)
def test_a_later_edit_in_place_shows_in_no_frame(native, options, inference):
    def videos(*later):
        env, recorder, tape = attach(Clock([3, 9], native=native), **options)
        for transform in (*later, StepCounter(5)):
            env.append_transform(transform)
        with torch.inference_mode(inference):
            run(env, 12)
        recorder.close()
        return list(map(story, tape.videos))

    assert videos(Brighten()) == videos()


def test_a_flag_that_a_later_transform_sets_in_place_ends_the_episode():
    def stop_at_two(data):
        for flag in ("done", "terminated"):
            data[flag].logical_or_(data["pixels"][0, 0, 2] == 2)
        return data

    env, recorder, _ = attach(single(), per_episode=True)
    env.append_transform(stop_at_two).rollout(2)
    assert [(clip.terminated, clip.complete) for clip in recorder.dump()] == [(True, True)]


def cartpole(**options):
    return GymEnv("CartPole-v1", render_mode="rgb_array", **options)


def skipping():
    return cartpole().append_transform(StepCounter()).append_transform(FrameSkipTransform(2))


def parallel(*makers):
    return ParallelEnv(2, makers if len(makers) > 1 else makers[0], mp_start_method="fork")


@pytest.mark.parametrize(
    ("make", "fps"),
    [
        (lambda: GymWrapper(GymClock(99), frame_skip=4), 2.5),
        (lambda: cartpole(frame_skip=2), 25),
        (skipping, 25),
        (lambda: SerialEnv(2, skipping), 25),
        (lambda: parallel(skipping), 25),
        (lambda: parallel(functools.partial(cartpole, frame_skip=2)), 25),
        (lambda: parallel(cartpole, functools.partial(cartpole, max_episode_steps=9)), 50),
    ],
)
def test_a_simulated_second_plays_for_a_second(make, fps):
    needs("torchrl", "0.15")
    env, recorder, _ = attach(make(), render=True, max_size=16)
    env.append_transform(FrameSkipTransform(3))  # the recorder sees each of this one's steps
    env.rollout(1)
    assert recorder.dump()[0].fps == fps
    env.close()


def test_dm_control_plays_at_its_control_rate():
    pytest.importorskip("dm_control")
    base = DMControlEnv("cartpole", "balance", from_pixels=True, frame_skip=2)
    env, recorder, _ = attach(base, skip=2, max_size=16)
    env.rollout(1)
    assert recorder.dump()[0].fps == pytest.approx(100 / 2 / 2)


def test_autoreset_is_detected_in_a_parallel_env_of_different_workers():
    makers = [functools.partial(vector, [n, 50], "SAME_STEP") for n in (2, 3)]
    env, _, tape = attach(parallel(*makers))
    run(env, 2), env.close()
    assert [t for _, t in moments(tape.videos[0])] == [0, 1, 1]


def test_an_async_pool_says_where_the_recorder_goes():
    env, _, _ = attach(AsyncEnvPool([single, single], backend="threading"))
    try:
        with pytest.raises(RuntimeError, match="inside the function that makes each env"):
            env.async_step_send(env.rand_action(env.reset()))
    finally:
        env.close()


def test_stored_counts_are_believed_before_pixels_that_do_not_follow_on():
    data = single().append_transform(StepCounter()).rollout(12).clone()
    data["pixels"][[3, 6], 0, 0] += 50  # as after an augmentation
    with Recorder(tape := Tape(), per_episode=True) as recorder:
        recorder(data[:6]), recorder(data[6:])
    assert list(map(moments, tape.videos)) == [[(0, t) for t in range(13)]]


@pytest.mark.parametrize(
    ("flip", "dims"), [("vertical", [0]), ("horizontal", [1]), ("both", [0, 1])]
)
def test_a_camera_can_be_flipped(flip, dims, device):
    image = torch.randint(256, (6, 9, 3), dtype=torch.uint8)
    assert torch.equal(
        picture(image.to(device), in_keys=Camera("pixels", flip=flip)), image.flip(dims)
    )
