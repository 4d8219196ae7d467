"""Plots and bars outside the picture, plots of mappings, and a heatmap's colour bar."""

import numpy as np
import pytest
import torch

from tests.kit import transitions
from tests.states.kit import frames_of
from torchrec_video import Bars, Heatmap, Plot, Recorder, Replay, Text, redraw
from torchrec_video.compose.overlays import legend
from torchrec_video.compose.overlays.font import Font
from torchrec_video.compose.overlays.heatmap import BAR_COLOURS
from torchrec_video.stored import decode

SIDE = 240, 320
TERMS = {"low": -1.0, "high": 1.0, "group": {"pair": [0.4, -0.4]}}


def recorded(folder, overlays, states=False, values=None, **options):
    if states:
        options["render"] = Replay(lambda state: np.full((*SIDE, 3), 200, np.uint8))
    shown = np.zeros(3) if states else np.full((*SIDE, 3), 200, np.uint8)
    with Recorder(folder, overlays=overlays, format="png", **options) as recorder:
        recorder.add(shown)
        for _ in range(20):
            recorder.add(shown, reward=1.0, values=values or {"parts": TERMS, "v": [1, -2, 3]})
        (clip,) = recorder.dump()
    return clip


@pytest.fixture
def texts(monkeypatch):
    found, set_text = set(), Font.set
    monkeypatch.setattr(Font, "set", lambda font, text: found.add(text) or set_text(font, text))
    legend.legend.cache_clear()
    return found


def heights_of_lines(band, count):
    """In the left tenth, where no legend is."""
    part = band[:, 10 : band.shape[1] // 10].astype(int)
    near = (np.abs(part - colour).max(2) < 45 for colour in legend.LINE_COLOURS[:count].astype(int))
    return [np.argwhere(mask)[:, 0].mean() for mask in near]


@pytest.mark.parametrize("envs", [1, 3])
def test_bands_leave_every_pixel_of_the_picture(tmp_path, envs):
    overlays = [Plot(where="below"), Bars("v", where="above"), Text("PPO", where="below")]
    with Recorder(tmp_path, overlays=overlays, format="png", layout="horizontal") as recorder:
        for _ in range(3):
            pictures = torch.full((envs, 3, *SIDE), 200, dtype=torch.uint8)
            recorder.add(pictures, reward=torch.ones(envs), values={"v": torch.ones(envs, 3)})
        frame = frames_of(recorder.dump())[-1]
    rows = np.flatnonzero((frame == 200).all((1, 2)))
    assert (len(rows), np.ptp(rows), frame.shape[1]) == (SIDE[0], SIDE[0] - 1, envs * SIDE[1])
    above, below = frame[: rows[0], -SIDE[1] :], frame[rows[-1] + 1 :, -SIDE[1] :]
    assert (len(above) > 50, len(below) > len(above)) == (True, True)
    assert ((above == (240, 228, 66)).all(2).any(), below[-len(above) :].max()) == (True, 255)


@pytest.mark.parametrize("way", ["pixels", "states", "redraw", "tensordict"])
def test_a_mapping_has_a_line_and_a_name_for_each_entry(tmp_path, texts, way):
    plot = Plot("parts", where="below")
    if way == "redraw":
        out = redraw(recorded(tmp_path, [], data="parts"), out=tmp_path / "a.gif", overlays=plot)
        frame = np.array(list(decode.pictures(out))[-1])
    elif way == "tensordict":
        data = transitions(torch.full((21, 3, *SIDE), 200, dtype=torch.uint8))
        data["next", "pixels"] = data["pixels"]
        for key, value in ("low", -1.0), ("high", 1.0), (("group", "pair"), [0.4, -0.4]):
            data["next", "parts", key] = torch.tensor([value] * len(data))
        (recorder := Recorder(tmp_path, overlays=plot, format="png"))(data)
        frame = frames_of(recorder.dump())[-1]
    else:
        frame = frames_of([recorded(tmp_path, plot, way == "states")])[-1]
    low, high, first, second = heights_of_lines(frame[SIDE[0] + 16 :], 4)
    assert high < first < second < low
    assert {"low", "high", "group/pair[0]", "group/pair[1]"} <= texts


def test_a_member_that_goes_is_a_gap_and_one_that_comes_late_gets_a_warning(tmp_path, texts):
    steps = [{"a": -1.0, "b": 1.0}] + [{"a": -1.0}] * 20
    recorder = Recorder(tmp_path, overlays=Plot("parts", where="below"), format="png")
    picture = np.zeros((*SIDE, 3), np.uint8)
    for parts in steps:
        recorder.add(picture, reward=1.0, values={"parts": parts})
    with pytest.warns(UserWarning, match="lacks .'late'"):
        recorder.add(picture, reward=1.0, values={"parts": {"a": -1.0, "late": 5.0}})
    graph = frames_of(recorder.dump())[-1][SIDE[0] + 16 :, 100:150].astype(int)
    shown = [(np.abs(graph - x).max(2) < 45).any() for x in legend.LINE_COLOURS[:2].astype(int)]
    assert (shown, {"a", "b"} <= texts) == ([True, False], True)


def test_a_legend_counts_the_names_that_do_not_fit(tmp_path, texts):
    names = [f"term_{index}" for index in range(40)]
    recorded(tmp_path, Plot("parts", where="below"), values={"parts": dict.fromkeys(names, 1.0)})
    (count,) = (text for text in texts if text.startswith("+"))
    assert 0 < int(count) < 40


@pytest.mark.parametrize("is_redrawn", [False, True])
def test_bars_take_the_clips_labels(tmp_path, texts, is_redrawn):
    bars, labels = (
        Bars("v", where="below"),
        {"v": ["go1/hip_joint", "go1/knee_joint", "go1/x_joint"]},
    )
    clip = recorded(tmp_path, [] if is_redrawn else bars, data="v", labels=labels)
    if is_redrawn:
        redraw(clip, out=tmp_path / "a.gif", overlays=bars)
    assert {"hip", "knee", "x"} <= texts


def test_a_heatmaps_colour_bar_has_its_lowest_and_highest_value(tmp_path, texts):
    heat = np.full((8, 8), -0.25)
    heat[0, 0] = 12.5
    first, *_, last = frames_of([recorded(tmp_path, Heatmap("heat"), values={"heat": heat})])
    assert {"-0.25", "12.5"} <= texts
    hot, cold = (np.argwhere((last[:, -60:] == BAR_COLOURS[:, x]).all(2))[:, 0] for x in (-1, 0))
    assert np.median(hot) < np.median(cold)
    assert (first == 200).all()  # which has no map


@pytest.mark.parametrize("kind", [Plot, Bars])
def test_a_wrong_place_is_an_error(kind):
    with pytest.raises(ValueError, match="'inside', 'above', 'below'"):
        kind("reward", where="under")
