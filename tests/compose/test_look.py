"""The overlays' type and panels, captions in bands, and the marks for success."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.compose.test_overlays import GRAY, drawn
from tests.kit import Tape
from torchrec_video import Draw, Event, Grid, Label, Outcome, Plot, Recorder, Text
from torchrec_video.compose.camera import Camera, Source
from torchrec_video.compose.groups import Arrangement, plan_groups
from torchrec_video.compose.overlays.entries import NO_ENV
from torchrec_video.compose.overlays.layers import BACKING
from torchrec_video.compose.overlays.marks import FAILURE, SUCCESS
from torchrec_video.compose.overlays.outcome import BLUE, ORANGE
from torchrec_video.compose.overlays.painter import Painter
from torchrec_video.compose.overlays.typeface import default_file
from torchrec_video.threads.problems import Problems

STIX = Path(default_file()).with_name("STIXGeneral.ttf")
ONLY_IN_STIX = "\N{MATHEMATICAL BOLD CAPITAL A}"


def painted(overlays, values, side=64):
    """`[cells, H, W, 3]`, from values that are given as the timeline gives them."""
    count = len(next(iter(values.values())))
    texts = tuple(overlay for overlay in overlays if isinstance(overlay, Text))
    source = Source(name="pixels", key="pixels", camera=Camera("pixels"))
    views = [torch.zeros(count, 1, 3, side, side)]
    (group,) = plan_groups(Arrangement(4096, texts=texts), [source], views, count, False)
    canvas = torch.full((3, *group.layout.size), GRAY, dtype=torch.uint8)
    values = {"env": np.arange(count)} | {key: np.array(x) for key, x in values.items()}
    Painter(overlays, Problems()).paint(canvas, group, values)
    return canvas.permute(1, 2, 0).unflatten(0, (count, -1))


def test_a_label_holds_still_as_its_numbers_change():
    values = torch.tensor([[0.5, -0.25, 3.0, 0.001, -12.5, 99.99, *[0.75] * 6]])
    video = drawn(Label("step", "value", "env"), 256, steps=12, value=values)
    is_panel = (video != GRAY).any(-1)
    right = int(is_panel[0].any(0).nonzero().max())
    assert (video[:, :, right - 32 :] == video[0, :, right - 32 :]).all()  # "env 0"
    assert len(video.unique(dim=0)) == 12


def test_a_plot_looks_the_same_on_white_and_its_name_holds_still():
    values = torch.tensor([[1.0, -250.0, 1e-3, 12345.0]])
    white, dark = (
        drawn(Plot("reward_forward"), frames=frames, reward_forward=values)
        for frames in (torch.full((1, 4, 64, 64, 3), x, dtype=torch.uint8) for x in (255, 1))
    )
    assert torch.equal(white[:, -17:], dark[:, -17:])
    assert white[:, -17:-9].max() > 200
    assert (white[:, -17:-9] == white[0, -17:-9]).all()


def test_latin_greek_and_cyrillic_letters_are_their_own():
    words = ["e", "é", "ř", "λ", "Ω", "ж", "Я", "e\N{COMBINING ACUTE ACCENT}"]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        tiles = torch.stack(drawn(Text(words), envs=8)[0].chunk(8, 1))
    assert len(tiles.unique(dim=0)) == 7
    assert torch.equal(tiles[1], tiles[7])


@pytest.mark.parametrize(
    "overlay", [Text(["拿起", "碗"]), Text("碗", where="below"), Label("碗"), Plot("碗")], ids=repr
)
def test_missing_letters_give_one_warning_that_names_font(overlay):
    with pytest.warns(UserWarning, match="font=") as caught:
        drawn(overlay, envs=2, steps=3, **{"碗": torch.ones(2, 3)})
    assert sum("font=" in str(warning.message) for warning in caught) == 1


def test_a_font_file_draws_its_caption_and_fills_the_labels_gaps():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        overlays = [Text(ONLY_IN_STIX, font=STIX), Label(ONLY_IN_STIX)]
        drawn(overlays, **{ONLY_IN_STIX: torch.ones(1, 1)})
    assert not torch.equal(drawn(Text("abc", font=STIX)), drawn(Text("abc")))


@pytest.mark.parametrize("where", ["above", "below"])
@pytest.mark.parametrize(
    "options",
    [
        {"layout": Grid(columns=2)},
        {"per_episode": True},
        {"event_trigger": Event("fell", before=2, after=0, limit=2)},
    ],
    ids=["grid", "episodes", "events"],
)
def test_a_band_leaves_the_picture_whole_and_keeps_its_height(where, options):
    pictures, captions = torch.randint(1, 256, (2, 48, 96, 3), dtype=torch.uint8), ["a", ""]
    text, shapes = Text(lambda: captions, where=where), set()
    overlays = [text, Draw(lambda tiles: shapes.add(tiles.shape[2:]))]
    with Recorder(tape := Tape(), overlays=overlays, **options) as recorder:
        for step in range(3):
            captions[0] = "now a caption of several lines" if step == 2 else "a"
            ends = torch.tensor([step == 2] * 2)
            recorder.add(pictures, terminated=ends, values={"fell": ends})
    cells = torch.stack([cell for video in tape.videos for cell in video.split(96, 2)])
    extra = cells.shape[2] - 48
    if where == "above":
        bands, scenes = cells.split([extra, 48], 2)
    else:
        scenes, bands = cells.split([48, extra], 2)
    assert (scenes == pictures[:, None]).all()
    assert 0 < (bands[0, 0] > 128).sum() < (bands[0, 2] > 128).sum()
    assert ((bands[1] == BACKING).all(), shapes) == (True, {(48, 96)})


def test_bands_count_towards_max_size_and_fit_a_fixed_caption():
    overlays = [Text("one", where="above"), Text("one\ntwo", where="below")]
    assert drawn(overlays).shape[1:3] == (14 + 64 + 24, 64)
    height, width = drawn(overlays, options={"max_size": 90}).shape[1:3]
    assert (85 < height <= 90, height - width) == (True, 14 + 24)


def test_a_caption_that_outgrows_its_band_gives_a_warning():
    with pytest.warns(UserWarning, match="no room for all of Text"):
        drawn(Text(lambda: "word " * 99, where="below"))


@pytest.mark.parametrize("where", ["inside", "below"])
def test_a_keys_captions_are_drawn_as_they_arrive(where):
    text = Text(key=["task", "name"], where=where)
    tiles = painted([text], {text: np.array(["open", b"open", "shut", None], object)})
    assert text.key == ("task", "name")
    assert [torch.equal(tile, tiles[0]) for tile in tiles] == [True, True, False, False]
    assert tiles[3].max() == GRAY


def test_an_ended_episode_shows_success_by_colour_and_by_a_mark():
    outcome = {"outcome": [0, 1, 2, 1, 2]}
    tiles = painted([Outcome()], outcome | {"success": [True, True, True, False, False]})
    edges = [tuple(tile[32, 0].tolist()) for tile in tiles]
    assert edges == [(GRAY,) * 3, SUCCESS, SUCCESS, FAILURE, FAILURE]
    signs = (tiles > 200).all(-1)
    assert (signs[0].any(), signs[1].any(), signs[3].any()) == (False, True, True)
    assert (signs[1] != signs[3]).sum() > 10
    plain = painted([Outcome()], outcome)
    assert [tuple(tile[32, 0].tolist()) for tile in plain[1:3]] == [ORANGE, BLUE]
    assert (plain[:, 2:-2, 2:-2] == GRAY).all()


def test_text_stays_clear_of_the_mark():
    text = Text("i" * 60)
    values = {"outcome": [0, 1], "success": [True, True], text: [text.text] * 2}
    running, ended = painted([text, Outcome()], values)
    assert (running[(running != ended).any(-1)] == GRAY).all()


def test_a_viewport_is_not_labelled_as_an_env():
    values = {"env": [NO_ENV], "step": [3]}
    assert torch.equal(painted([Label("env", "step")], values), painted([Label("step")], values))
    assert (painted([Label("env")], values) == GRAY).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"text": "a", "key": "b"}, ValueError, "Give only one"),
        ({"key": 3}, TypeError, "key must be a string"),
        ({"where": "left"}, ValueError, "'inside', 'above', 'below'"),
        ({"font": "Arial"}, ValueError, "No such file.*path of a .ttf"),
        ({"font": __file__}, ValueError, "cannot load"),
        ({"font": 12}, TypeError, "path of a .ttf"),
    ],
)
def test_a_texts_bad_arguments_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        Text(**options)
