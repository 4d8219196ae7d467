"""What is in a picture."""

import math

import pytest
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict
from torchrl.data import Bounded

from tests.kit import Clock, Tape, attach, picture, run, scene, story, transitions
from torchrec_video import Camera, Grid, Recorder
from torchrec_video.compose.colours import NO_DEPTH

IMAGE = scene(1, 12, 16)[0]
GRAY = IMAGE[..., 0]


def numbered(count, height=8, width=8):
    return (
        torch.arange(1, count + 1, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, height, width, 3)
    )


def clip_of(frames, **camera):
    tape = Tape()
    with Recorder(tape, in_keys=Camera("pixels", **camera)) as recorder:
        recorder(transitions(frames))
    return tape.videos[0]


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x.permute(2, 0, 1).contiguous(),
        lambda x: torch.cat([x, x[..., :1]], -1),
        lambda x: x / 255,
        lambda x: (x / 255).half(),
        lambda x: (x / 255).requires_grad_(),
        lambda x: x.double() / 127.5 - 1,
        lambda x: x.float(),
        lambda x: x.bfloat16(),
        lambda x: x.long(),
        lambda x: (x.int() * 257).to(torch.uint16),
    ],
)
def test_any_usual_form_of_rgb_gives_the_same_picture(form, device):
    assert torch.equal(picture(form(IMAGE.to(device))), IMAGE)


@pytest.mark.parametrize("gray", [GRAY, GRAY[None], GRAY[..., None], GRAY / 255])
def test_gray_fills_all_three_channels(gray):
    assert torch.equal(picture(gray), GRAY[..., None].expand(-1, -1, 3))


def test_three_gray_envs_are_not_one_rgb_image():
    assert story(picture(numbered(3)[..., 0], [3])[None]) == [[(i, i + 1, i + 1) for i in range(3)]]


def test_non_tensor_entries_are_read_too():
    stack = NonTensorStack(*(NonTensorData(image.numpy()) for image in numbered(2)))
    assert torch.equal(picture(stack, [2]), picture(numbered(2), [2]))
    assert torch.equal(picture(NonTensorData(IMAGE.numpy(), batch_size=[2]), [2]), IMAGE)


def test_five_envs_make_two_rows_of_three_with_one_black(device):
    assert picture(numbered(5).to(device), [5])[::8, ::8, 0].tolist() == [[1, 2, 3], [4, 5, 0]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"layout": "horizontal", "envs": 3}, [[1, 2, 3]]),
        ({"layout": "vertical", "envs": [6, 0]}, [[7], [1]]),
        ({"layout": Grid(columns=5)}, [[1, 2, 3, 4, 5], [6, 7, 0, 0, 0]]),
        ({"layout": Grid(aspect_ratio=(16, 9))}, [[1, 2, 3, 4], [5, 6, 7, 0]]),
        ({"layout": Grid(padding=8), "envs": 3}, [[1, 0, 2], [0, 0, 0], [3, 0, 0]]),
    ],
)
def test_layouts(options, expected, device):
    assert picture(numbered(7).to(device), [7], **options)[::8, ::8, 0].tolist() == expected


def test_a_large_canvas_is_scaled_to_max_size_in_slices(monkeypatch, device):
    monkeypatch.setattr("torchrec_video.compose.canvas._SLICE_VALUES", 40_000)
    scaled = picture(numbered(4, 64, 96).to(device), [4], max_size=96)
    assert scaled.shape == (64, 96, 3)
    assert scaled[::32, ::48, 0].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("entries", "in_keys"),
    [
        (lambda a, b: {"a": a, "b": b}, ["a", "b"]),
        (
            lambda a, b: {"b": b.permute(0, 3, 1, 2) / 255, "x": {"a": a}},
            {"1": ("x", "a"), "2": "b"},
        ),
        (lambda a, b: {"pixels": {"a": a, "pose": torch.zeros(2, 4, 4), "b": b}}, None),
        (lambda a, b: {"pixels": torch.stack([a, b], 1)}, None),
        (
            lambda a, b: {
                "agents": TensorDict(eye=torch.stack([a, b], 1)[..., 0], batch_size=[2, 2])
            },
            "agents",
        ),
    ],
)
def test_cameras_sit_side_by_side_however_they_are_given(entries, in_keys):
    shown = picture(entries(numbered(2), numbered(2) + 10), [2], in_keys=in_keys)
    assert shown[::8, ::8, 0].tolist() == [[1, 11, 2, 12]]


def test_a_smaller_camera_is_aligned_top_left_on_black():
    shown = picture({"a": IMAGE[:5, :6], "b": IMAGE}, in_keys=["a", "b"])
    assert torch.equal(shown[:5, :6], IMAGE[:5, :6])
    assert not shown[5:, :6].any()
    assert torch.equal(shown[:, 6:], IMAGE)


@pytest.mark.parametrize("per_camera", [False, True])
def test_two_cameras_never_interleave(per_camera):
    red, blue = (
        torch.tensor(c, dtype=torch.uint8).expand(6, 8, 8, 3) for c in ([255, 0, 0], [0, 0, 255])
    )
    tape = Tape()
    recorder = Recorder(tape, in_keys={"red": "pixels", "blue": "b"}, per_camera=per_camera, skip=2)
    recorder(transitions(red, b=blue))
    assert [clip.camera for clip in recorder.dump()] == (["red", "blue"] if per_camera else [None])
    assert torch.equal(torch.cat(tape.videos, 2), torch.cat([red, blue], 2)[::2])


@pytest.mark.parametrize(
    ("shape", "fix"),
    [
        ((4, 84, 84), "channels='first'.*stack=4"),
        ((12, 84, 84), "stack=n"),
        ((3, 9, 3), "channels="),
        ((7,), "in_keys="),
    ],
)
def test_an_ambiguous_shape_names_the_key_the_shape_and_the_fix(shape, fix):
    with pytest.raises(ValueError, match=rf"'pixels'.*{', '.join(map(str, shape))}.*{fix}"):
        picture(torch.ones(shape))


@pytest.mark.parametrize(
    "join", [torch.stack, torch.cat, lambda f: torch.cat([x.permute(1, 2, 0) for x in f], -1)]
)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_stack_shows_its_newest_frame(join, channels):
    newest = IMAGE.permute(2, 0, 1)[:channels, :11]
    stacked = join([newest * 0] * 3 + [newest])
    assert torch.equal(picture(stacked, in_keys=Camera("pixels", stack=4)), picture(newest))


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([0, 200, 1, 0.5], {}, [0, 200, 1, 0]),
        ([0, 1.02, 0.2, 3, math.nan], {}, [0, 255, 51, 255, 0]),
        ([-1, 0.2, 1], {}, [0, 153, 255]),
        ([1, 5], {"range": (0, 5)}, [51, 255]),
    ],
)
def test_the_range_is_fixed_by_the_first_frame_that_is_not_black(values, options, expected, device):
    frames = torch.tensor(values, device=device).float().view(-1, 1, 1).expand(-1, 8, 8)
    assert clip_of(frames, **options)[:, 0, 0, 0].tolist() == expected


@pytest.mark.parametrize("kind", ["rgb", "depth"])
def test_finite_spec_bounds_give_the_range(kind):
    base = Clock([9], ())
    base.observation_spec = (
        base.observation_spec.clone().unlock_(recurse=True).set("dim", Bounded(0.0, 5.0, (8, 8)))
    )
    env = base.append_transform(lambda data: data.set("dim", torch.ones(8, 8)))
    env, recorder, tape = attach(
        env, in_keys=[Camera("dim", kind=kind), Camera("dim", kind=kind, range=(0, 5))]
    )
    run(env, 1)
    recorder.close()
    assert torch.equal(*tape.videos[0].chunk(2, 2))


def test_crop_is_centred_shrinking_averages_and_enlarging_is_sharp(device):
    def shown(image, **options):
        return picture(image.to(device), in_keys=Camera("pixels", **options))

    assert torch.equal(shown(IMAGE, crop=(6, 8)), IMAGE[3:9, 4:12])
    assert torch.equal(
        shown(IMAGE, size=(24, 48)), IMAGE.repeat_interleave(2, 0).repeat_interleave(3, 1)
    )
    stripes = torch.tensor([0, 200], dtype=torch.uint8).repeat(16, 8)
    assert shown(stripes, size=8).unique().tolist() == [100]


def test_depth_keeps_one_scale_and_one_colour_for_no_reading(device):
    first = torch.tensor([3.7, 1000, math.nan, math.inf, 500]).expand(5, 5)
    video = clip_of(
        torch.stack([first * math.nan, first, first.flip(1) * 1.0, first * 2]).to(device),
        kind="depth",
    )
    near, far, nan, inf, middle = video[1, 0].tolist()
    assert nan == inf == video[0, 0, 0].tolist() == list(NO_DEPTH)
    assert sum(near) > sum(middle) > sum(far)
    assert video[2, 0].tolist() == [middle, inf, nan, far, near]
    assert video[3, 0, 4].tolist() == far


def test_flat_depth_frames_still_differ():
    video = clip_of(torch.tensor([3.7, 1000]).view(2, 1, 1).expand(2, 8, 8), kind="depth")
    assert video[0, 0, 0].tolist() != video[1, 0, 0].tolist()


@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16, torch.int32])
def test_millimetres_give_the_colours_of_metres(dtype, device):
    millimetres = torch.arange(0, 64_000, 1000).view(1, 8, 8)
    metres = clip_of(millimetres / 1000, kind="depth", range=(1, 50))
    shown = clip_of(millimetres.to(dtype).to(device), kind="depth", range=(1, 50))
    assert (shown.int() - metres).abs().max() <= 1


def test_ids_get_distinct_stable_colours_and_are_never_blended(device):
    ids = torch.tensor(
        [*range(-100, 150), 2**31, 2**32, 2**40, 2**40 + 1, -(2**50), 2**62 + 5]
    ).view(1, 16, 16)
    colours = clip_of(ids.to(device), kind="segmentation").view(-1, 3)
    assert len(colours.unique(dim=0)) == 256
    assert colours[101].tolist() == [209, 171, 140]
    assert torch.pdist(colours[100:120].float()).min() > 40
    shrunk = clip_of(ids.to(device), kind="segmentation", size=5).view(-1, 3)
    assert set(map(tuple, shrunk.tolist())) <= set(map(tuple, colours.tolist()))


def test_mujocos_pairs_of_id_and_type_are_told_apart_on_a_black_background():
    pairs = torch.tensor([[-1, -1], [0, 5], [1, 5], [0, 6], [0, 5]]).expand(1, 5, 5, 2)
    background, *objects, repeated = clip_of(pairs, kind="segmentation")[0, 0].tolist()
    assert background == [0, 0, 0]
    assert len({tuple(colour) for colour in [background, *objects]}) == 4
    assert repeated == objects[0]
