import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import torchrec_video as ours
from tests.kit import decode, error, scene, seconds


@st.composite
def frames(draw):
    height, width = draw(st.integers(2, 9)), draw(st.integers(2, 9))
    shape = draw(st.sampled_from([(height, width), *((height, width, c) for c in (1, 3, 4))]))
    if draw(st.booleans()) and width > 4:
        shape = (draw(st.sampled_from([1, 3])), height, width)
    elif shape[-1] != 3 or len(shape) == 2:  # TorchRL would take 3 rows for channels
        shape = (height + 3, *shape[1:])
    values = np.random.default_rng(draw(st.integers(0, 99))).uniform(0.1, 1, shape)
    dtype, top = draw(st.sampled_from([("u1", 255), ("i8", 300), ("f4", 1), ("f8", 255)]))
    frame = (values * top).astype(dtype)
    frame = frame[None] if frame.ndim == 3 and draw(st.booleans()) else frame
    return torch.from_numpy(frame) if draw(st.booleans()) else frame


def assert_same_up_to_rounding(tensor, array):
    assert (tensor.dtype, tensor.shape) == (torch.uint8, array.shape)
    assert set(np.unique(tensor.numpy().astype(int) - array)) <= {0, 1}


@given(
    st.lists(frames(), min_size=1, max_size=6),
    st.sampled_from(["single", "grid", "horizontal", "vertical"]),
)
def test_pictures_match_torchrls(frames, layout):
    assert_same_up_to_rounding(
        ours.normalize_frame(frames[0]),
        pytest.importorskip("torchrl.render.video").normalize_frame(frames[0]),
    )
    assert_same_up_to_rounding(
        ours.compose_frame_grid(iter(frames), layout),
        pytest.importorskip("torchrl.render.video").compose_frame_grid(frames, layout),
    )
    for output in (None, frames[0], [None, *frames], dict(enumerate([*frames, None]))):
        found, expected = (
            ours.normalize_frame_output(output),
            pytest.importorskip("torchrl.render.video").normalize_frame_output(output),
        )
        assert list(found) == list(expected)
        for name in found:
            assert_same_up_to_rounding(found[name], expected[name])


def test_a_batch_gives_the_grid_of_its_frames_on_its_device(device):
    batch = scene(5).to(device)
    grid = ours.compose_frame_grid(batch.permute(0, 3, 1, 2) / 255)
    assert grid.device.type == device.type
    assert torch.equal(grid, ours.compose_frame_grid(list(batch)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: ours.normalize_frame(scene(2)), "compose_frame_grid"),
        (lambda _: ours.normalize_frame(torch.zeros(5)), "no image"),
        (lambda _: ours.compose_frame_grid([]), "no frames"),
        (lambda path: ours.encode_video([], path / "a.mp4", 10), "no frames"),
        (lambda path: ours.encode_video(scene(1)[0], path / "a.mp4", 10), r"Pass \[frame\]"),
        (lambda path: ours.encode_video(scene(), path / "a.txt", 10), ".mp4"),
        (lambda path: ours.encode_gif(scene(), path / "a.gif", 0), "fps"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_file(tmp_path, call, message):
    with pytest.raises(ValueError, match=message):
        call(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a:b.mp4", "new/a.webm", "a.mkv", "a.mov", "a.gif"])
def test_encoding_streams_any_iterable(tmp_path, monkeypatch, name, device):
    monkeypatch.chdir(tmp_path)
    encode = ours.encode_gif if name.endswith("gif") else ours.encode_video
    path = encode((frame.to(device) for frame in scene()), name, 10).absolute()
    assert error(decode(path), scene()) < 4
    assert seconds(path) == pytest.approx(2)


def test_a_video_is_as_close_as_torchrls(tmp_path):
    frames = list(scene().numpy())
    theirs = pytest.importorskip("torchrl.render.video").encode_video(
        frames, tmp_path / "theirs.mp4", 10
    )
    assert error(decode(ours.encode_video(frames, tmp_path / "ours.mp4", 10)), decode(theirs)) < 3


def test_a_frame_of_another_size_keeps_the_earlier_ones(tmp_path):
    with pytest.raises(ValueError, match="Frame 3 is 20x20"):
        ours.encode_video([*scene(3), scene(1, 20, 20)[0]], tmp_path / "a.mp4", 10)
    assert len(decode(tmp_path / "a.mp4")) == 3


def test_a_png_is_exact(tmp_path):
    path = ours.write_png(scene(1).permute(0, 3, 1, 2), tmp_path / "a.png")
    assert np.array_equal(Image.open(path), scene(1)[0])
