import math

import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import StepCounter

from tests.kit import Clock, Tape, attach, run, transitions
from torchrec_video import (
    Bars,
    Camera,
    Draw,
    Grid,
    Heatmap,
    Label,
    Outcome,
    Plot,
    Recorder,
    Text,
)
from torchrec_video.compose.overlays import bars, painter, plot
from torchrec_video.compose.overlays.font import panel_font
from torchrec_video.compose.overlays.outcome import BLUE, ORANGE
from torchrec_video.compose.overlays.scale import Scale
from torchrec_video.compose.overlays.typeface import default_file

GRAY = 100


def drawn(overlays, side=64, envs=1, steps=1, frames=None, options=(), **entries):
    """`[T, H, W, 3]`: gray tiles in a row. Each entry is `[envs, steps, ...]`."""
    if frames is None:
        frames = torch.full((envs, steps, side, side, 3), GRAY, dtype=torch.uint8)
    tape = Tape()
    with Recorder(tape, overlays=overlays, layout="horizontal", **dict(options)) as recorder:
        recorder(transitions(frames, [envs], **entries))
    return tape.videos[0]


def where(frame, colour):
    """The rows and columns that have about this colour."""
    mask = (frame.int() - torch.tensor(colour)).abs().amax(-1) < 50
    return mask.any(1).nonzero().flatten().tolist(), mask.any(0).nonzero().flatten().tolist()


def test_labels_show_the_values_of_their_own_frame(written, device):
    base = Clock([9, 2, 9], side=64, device=device)
    env, _, _ = attach(base, envs=[2, 1], overlays=[Label(), Label("episode", "reward")])
    run(env, 3)
    env.close()
    assert written == [
        ["#2 t 0 R 0 ep 0 reward -", "#1 t 0 R 0 ep 0 reward -"],
        ["#2 t 1 R 3 ep 0 reward 3", "#1 t 1 R 2 ep 0 reward 2"],
        ["#2 t 2 R 6 ep 0 reward 3", "#1 t 2 R 4 ep 0 reward 2"],
        ["#2 t 3 R 9 ep 0 reward 3", "#1 t 1 R 2 ep 1 reward 2"],
    ]


def test_each_episodes_clip_gets_its_own_envs_label(written):
    env, _, _ = attach(
        Clock([1, 2], side=64), per_episode=True, overlays=Label("env", "index", "camera")
    )
    env.rollout(2, break_when_any_done=False, break_when_all_done=True)
    env.close()
    assert written[-1] == ["#1 index 1 pixels"]


@pytest.mark.parametrize("level", [1, 255])
def test_text_stands_out_on_light_and_dark_and_stays_in_its_tile(level):
    frames = torch.full((3, 1, 64, 64, 3), level, dtype=torch.uint8)
    data = transitions(frames, [3], **{"a very long name " * 3: torch.ones(3, 1)})
    tape = Tape()
    overlays = Label("env", "step", "a very long name " * 3)
    with Recorder(tape, overlays=overlays, layout=Grid(padding=4)) as recorder:
        recorder(data)
    frame = tape.videos[0][0]
    assert frame[:10, :12].max() > 200
    assert frame[:10, :12].min() < 70
    assert not frame[:, 64:68].any()
    assert not frame[64:, 64:].any()
    assert (frame[32:64, :64] == level).all()
    assert (frames == level).all()


def borders(video, tile=0):
    names = {ORANGE: "T", BLUE: "C"}
    return "".join(names.get(tuple(frame[32, 64 * tile].tolist()), ".") for frame in video)


def test_outcomes_appear_on_the_terminal_frame_and_linger(device):
    env, _, tape = attach(Clock([[2, 99], 99], side=64, device=device), overlays=Outcome(), fps=6)
    run(env.append_transform(StepCounter(6)), 9)
    env.close()
    assert borders(tape.videos[0], 0) == "..TTT...CC"
    assert borders(tape.videos[0], 1) == "......CCC."


def test_an_episodes_clip_shows_only_its_own_outcome():
    env, _, tape = attach(Clock([[2, 99]], side=64), overlays=Outcome(), per_episode=True)
    run(env, 5), env.reset(), env.close()
    assert list(map(borders, tape.videos)) == ["..T", "...C"]


def test_a_new_clip_does_not_inherit_borders():
    env, recorder, tape = attach(Clock([99], side=64), overlays=Outcome())
    for _ in range(2):
        env.rollout(2), recorder.dump()
    assert borders(tape.videos[1]) == "..."


@pytest.mark.parametrize("steps", [64, 1024])
def test_curves_share_a_scale_and_span_the_whole_episode(steps, device):
    ramp = torch.linspace(0, 1, steps)
    frames = torch.ones(2, steps, 140, 140, dtype=torch.uint8)
    data = transitions(frames, [2], reward=torch.stack([ramp, ramp / 2])).to(device)
    tape = Tape()
    with Recorder(tape, overlays=Plot(), step_trigger=lambda n: n == steps - 1) as recorder:
        recorder(data)
    graphs = tape.videos[0][0, -16:, :, 0]
    heights = 15 - (graphs > 140).int().argmax(0)
    assert heights[[3, 41, 78]].tolist() == pytest.approx([1, 7.5, 14], abs=1.5)
    assert heights[[181, 218]].tolist() == pytest.approx([4.5, 7.5], abs=1.5)


@pytest.mark.parametrize("side", [64, 512])
def test_two_plots_leave_most_of_the_scene(side):
    wave = torch.linspace(0, 6, 32).view(1, 32, 1)
    frame = drawn([Plot(), Plot("value")], side, steps=32, reward=wave.sin(), value=wave.cos())[-1]
    assert 0.01 < (frame != GRAY).any(-1).float().mean() < (0.3 if side == 64 else 0.1)


def test_a_plot_is_titled_with_its_name_and_scale(monkeypatch):
    titles, title = [], Scale.title
    monkeypatch.setattr(Scale, "title", lambda *a: titles.append((a[1], a[0].ends)) or title(*a))
    drawn(Plot("value"), steps=3, value=torch.tensor([[0.9, -17.0, 2.2]]))
    assert titles == [("value", (0, 1)), ("value", (-20, 1)), ("value", (-20, 3))]


def test_one_wild_value_leaves_the_scale_two_clips_later():
    tape = Tape()
    with Recorder(tape, overlays=Bars("q")) as recorder:
        for value in (1, 1e6, 1, 1):
            frames = torch.full((1, 64, 64, 3), GRAY, dtype=torch.uint8)
            recorder(transitions(frames, q=torch.tensor([[0.5, value]])))
            recorder.dump()
    assert torch.equal(tape.videos[0], tape.videos[3])
    assert not torch.equal(tape.videos[0], tape.videos[2])


def test_the_scale_also_recovers_while_the_envs_clips_overlap():
    def last_clip(value):
        tape, frames = Tape(), torch.full((2, 64, 64, 3), GRAY, dtype=torch.uint8)
        with Recorder(tape, overlays=Bars("q"), per_episode=True) as recorder:
            recorder.add(frames)
            for step in range(60):
                q = torch.tensor([[0.5, value if step == 2 else 1]] * 2)
                ends = torch.tensor([step % 8 == 3, step % 8 == 7])
                recorder.add(frames, terminated=ends, values={"q": q})
        return tape.videos[-2]

    assert torch.equal(last_clip(1e6), last_clip(1))


def test_a_long_name_gives_way_to_its_number():
    def label(value):
        return drawn(Label("chosen_action_value"), chosen_action_value=torch.tensor([[value]]))

    assert not torch.equal(label(-12.5), label(-12.7))


def test_a_scale_that_does_not_fit_is_left_out_and_not_cut():
    scale, font = Scale(), panel_font(64, 64, (default_file(),))
    scale.cover(torch.tensor([-0.00015, 0.0004]).numpy())
    assert scale.title("q", font, 30) == font.set("q").ljust(30 * font.height, font.gap(1)[:1])
    assert scale.title("q", font, 90).endswith(font.dim("0.0004"))


@pytest.mark.parametrize("overlays", [[Text(str(n)) for n in range(7)], [Label(*"abcdefg")]])
def test_text_that_is_left_out_gives_a_warning(overlays):
    with pytest.warns(UserWarning, match="no room for all of"):
        drawn(overlays, **{name: torch.full((1, 1), 123456.0) for name in "abcdefg"})


def test_a_key_under_next_is_a_result_live_and_stored(written):
    overlays = Label("step", ("next", "step_count"))
    env, _, _ = attach(Clock([9], side=64).append_transform(StepCounter()), overlays=overlays)
    stored = env.rollout(2)
    env.close()
    with Recorder(Tape(), overlays=overlays) as recorder:
        recorder(stored)
    assert written == [[f"t {step} step_count {step}"] for step in (0, 1, 2)] * 2


def test_one_agents_nan_leaves_the_others_curves():
    values = torch.tensor([1.0, 0.5]).repeat(1, 30, 1)
    values[:, 10:, 1] = math.nan
    frame = drawn(Plot("v"), 256, steps=30, v=values)[-1]
    ends = [where(frame, colour.tolist())[1][-1] for colour in plot.LINE_COLOURS[:2]]
    assert ends[0] > 2.5 * ends[1] > 0


def test_a_long_vector_of_integers_must_be_one_hot(written):
    drawn(Label("action"), action=torch.eye(100, dtype=torch.int64)[None, [73]])
    assert written[0] == ["action 73"]
    with pytest.raises(ValueError, match="up to 64 numbers"):
        drawn(Label("action"), action=torch.arange(100).view(1, 1, 100) % 5)


@pytest.mark.parametrize(
    "form",
    [
        lambda square: square.flatten()[None],
        lambda square: square.flatten().repeat(4, 1),
        lambda square: square[..., None].repeat(1, 1, 3),
    ],
)
def test_heads_of_patches_and_channels_last_give_the_same_map(form):
    square = torch.zeros(14, 14)
    square[3, 9] = 1
    expected = drawn(Heatmap("map"), map=square[None, None])
    assert torch.equal(drawn(Heatmap("map"), map=form(square)[None, None]), expected)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float32])
def test_a_one_hot_action_shows_as_its_index(dtype, written):
    index = torch.tensor([[2, 0, 1]])
    action = torch.eye(3)[index].to(dtype)
    drawn(Label("action"), steps=3, action=action)
    assert written == [["action 2"], ["action 0"], ["action 1"]]
    as_index = drawn(Plot("action"), steps=3, action=index)
    assert torch.equal(drawn(Plot("action"), steps=3, action=action), as_index)


def test_each_agent_gets_a_number_and_a_curve(written):
    reward = torch.tensor([0.0, 1.0, 0.0]).view(1, 1, 3, 1).expand(1, 20, 3, 1)
    reward = reward + torch.tensor([0, 0, 0.5]).view(3, 1) * torch.arange(20).view(20, 1, 1) / 19
    agents = TensorDict(reward=reward, action=torch.eye(4)[1:].expand(1, 20, 3, 4))
    agents.batch_size = 1, 20, 3
    keys = ("agents", "reward"), ("agents", "action")
    frame = drawn([Label(*keys), Plot(keys[0])], 256, steps=20, agents=agents)[-1]
    assert written[0] == ["reward 0 1 0 action 1 2 3"]
    tops = [where(frame[128:], colour.tolist())[0][0] for colour in plot.LINE_COLOURS[:3]]
    assert tops[1] < tops[2] < tops[0]


@pytest.mark.parametrize("side", [64, 512])
def test_bars_go_both_ways_on_one_scale_and_mark_the_largest(side):
    q = torch.tensor([[[-1.0, 1.0]], [[0.5, 0.25]]])
    left, right = drawn(Bars("q"), side, envs=2, q=q)[0].chunk(2, 1)
    (down, first), (up, second) = where(left, bars.BAR), where(left, bars.LARGEST)
    assert (up[-1], first[-1] < second[0]) == (down[0], True)
    assert len(up) == pytest.approx(len(down), abs=1)
    half, columns = where(right, bars.LARGEST)
    assert (len(half), columns) == (pytest.approx(len(up) / 2, abs=1), first)


def test_a_diverged_policy_is_still_drawn():
    q = torch.tensor([[[math.nan, math.inf, -math.inf, 1e38]]])
    overlays = [Bars("q"), Plot("q"), Label("q"), Heatmap("q")]
    assert where(drawn(overlays, 128, q=q)[0], bars.LARGEST)[0]


@pytest.mark.parametrize("shape", [(4, 4), (16,), (1, 4, 4), (4, 4, 1), (3, 4, 4), (256, 256)])
def test_a_map_of_any_size_colours_only_its_hot_part(shape):
    heat = torch.zeros(4, 4)
    heat[1, 3] = 7
    if shape == (256, 256):
        heat = heat.repeat_interleave(64, 0).repeat_interleave(64, 1)
    heat = heat.expand(shape) if shape == (3, 4, 4) else heat.view(shape)
    is_changed = (drawn(Heatmap("heat"), heat=heat[None, None] - 2)[0] != GRAY).any(-1)
    assert (is_changed[16:32, 48:].all(), is_changed.sum()) == (True, 16 * 16)


def test_a_map_goes_on_its_camera_and_is_flipped_with_it():
    cameras = ["pixels", Camera("wrist", flip="vertical")]
    entries = {
        "wrist": torch.full((1, 1, 64, 64, 3), GRAY, dtype=torch.uint8),
        "heat": torch.tensor([[[[1.0, 0], [0, 0]]]]),
    }
    frame = drawn(Heatmap("heat", camera="wrist"), options={"in_keys": cameras}, **entries)[0]
    is_changed = (frame != GRAY).any(-1)
    assert (is_changed[32:, 64:96].all(), is_changed.sum()) == (True, 32 * 32)
    with pytest.raises(ValueError, match=r"'head'.*'pixels', 'wrist'"):
        drawn(Heatmap("heat", camera="head"), options={"in_keys": cameras}, **entries)


def test_a_caption_is_fixed_or_of_its_frame_or_of_its_env():
    words = iter("ab")
    env, _, tape = attach(Clock([9], side=64), overlays=Text(lambda: next(words)))
    run(env, 1), env.close()
    inked = [(frame > 128).any(-1) for frame in tape.videos[0]]
    fixed = [(drawn(Text(word))[0] > 128).any(-1) for word in "ab"]
    assert all(map(torch.equal, inked, fixed))
    chosen = drawn(Text(["a", "b", "c"]), envs=3, options={"envs": [2, 0]})
    assert torch.equal(chosen, torch.cat([drawn(Text("c")), drawn(Text("a"))], 2))


@pytest.mark.parametrize("text", ["{0} %s \\n", "x" * 9999, "\u65e5\x00\t\r\nz", 1.5])
def test_any_caption_is_drawn_inside_its_tile(text):
    frame = drawn(Text([text, ""]), envs=2)[0]
    assert (frame[:, :64].max() > 200, (frame[:, 64:] == GRAY).all()) == (True, True)


def test_draw_changes_the_tiles_and_not_the_data():
    def mark(tiles, value):
        assert (tiles.shape, tiles.dtype, value.shape) == ((3, 3, 8, 8), torch.uint8, (3, 2))
        tiles[:, 1] = value[:, 1].view(-1, 1, 1)
        value.zero_()

    data = transitions(torch.ones(3, 1, 8, 8, 3, dtype=torch.uint8), [3])
    data["value"] = torch.arange(6.0).view(3, 1, 2)
    tape = Tape()
    with Recorder(tape, overlays=Draw(mark, "value")) as recorder:
        recorder(data)
    assert tape.videos[0][0, ::8, ::8, 1].tolist() == [[1, 3], [5, 0]]
    assert (data["pixels"].max(), data["value"].sum()) == (1, 15)


@pytest.mark.parametrize("kind", [Draw, Text])
def test_a_function_that_raises_is_reported_once_and_the_clip_is_kept(kind, tmp_path):
    recorder, errors = Recorder(tmp_path, overlays=kind(lambda *tiles: 1 / 0)), 0
    for call in [lambda: recorder.add(torch.ones(64, 64))] * 4 + [recorder.flush]:
        try:
            call()
        except ZeroDivisionError:
            errors += 1
    (clip,) = recorder.dump()
    assert (errors, len(clip.frames()), clip.frames().min() > 250) == (1, 4, True)


@pytest.mark.parametrize("side", [64, 96, 128, 512])
def test_overlays_do_not_overlap(side, monkeypatch):
    covered, stamp = torch.zeros(side, side), painter.stamp

    def spy(tiles, count, top, left, layer):
        covered[top : top + layer.shape[2], left : left + layer.shape[3]] += 1
        stamp(tiles, count, top, left, layer)

    monkeypatch.setattr(painter, "stamp", spy)
    overlays = [Label("env", "step", "q"), Text("a long caption " * 30), Outcome()]
    overlays += [Plot(), Bars("q", labels=["left", "stay", "right"])]
    drawn(overlays, side, reward=torch.ones(1, 1, 1), q=torch.rand(1, 1, 3))
    assert covered.max() == 1
    assert covered.sum() == covered[2:-2, 2:-2].sum()


def test_a_tile_with_no_room_gives_a_warning():
    with pytest.warns(UserWarning, match=r"8x8 has no room for all of Bars\('q'\).*Camera\(size"):
        drawn(Bars("q"), 8, q=torch.ones(1, 1, 2))


@pytest.mark.parametrize(
    "overlay", [Label("pixels"), Plot("pixels"), Heatmap("index"), Bars("index", labels=["a", "b"])]
)
def test_an_entry_of_the_wrong_shape_is_an_error_even_when_idle(overlay):
    env, _, _ = attach(Clock([9, 9]), overlays=overlay, step_trigger=False)
    with pytest.raises(ValueError, match=r"cannot show.*each env has.*'index'.*'reward'"):
        run(env, 1)


def test_a_misspelt_key_is_a_warning_when_the_first_clip_ends():
    env, recorder, _ = attach(Clock([9]), overlays=Label("retrun"))
    run(env, 2)
    with pytest.warns(UserWarning, match=r"'retrun'.*'index'.*'reward'.*'return'"):
        assert recorder.dump()[0].num_frames == 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bars("q", labels="ab"), "a name for each bar"),
        (lambda: Draw("reward"), "a function and then keys"),
        (lambda: Draw(lambda tiles: None, "reward"), "2 argument"),
        (lambda: Text(lambda step: step), "no arguments"),
        (lambda: Text({"a": 1}), "takes a caption"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, message):
    with pytest.raises(TypeError, match=message):
        make()
