import pytest
import torch
from torchrl.envs import StepCounter

from tests.kit import Clock, Tape, attach, run, transitions
from torchrec_video import Grid, Label, Outcome, Plot, Recorder
from torchrec_video.compose.overlays import label
from torchrec_video.compose.overlays.outcome import BLUE, ORANGE


@pytest.fixture
def written(monkeypatch):
    """The words of each tile of each frame, as they are drawn."""
    frames, stamp = [], label._stamp

    def spy(tiles, place, texts, *rest):
        frames.append([" ".join(words) for words in texts])
        stamp(tiles, place, texts, *rest)

    monkeypatch.setattr(label, "_stamp", spy)
    return frames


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
    frames = torch.ones(2, steps, 100, 100, dtype=torch.uint8)
    data = transitions(frames, [2], reward=torch.stack([ramp, ramp / 2])).to(device)
    tape = Tape()
    with Recorder(tape, overlays=Plot(), step_trigger=lambda n: n == steps - 1) as recorder:
        recorder(data)
    band = tape.videos[0][0, 80:, :, 0]
    heights = 19 - (band > 160).int().argmax(0)
    assert heights[[3, 50, 97]].tolist() == pytest.approx([1, 9.5, 18], abs=1.5)
    assert heights[[150, 197]].tolist() == pytest.approx([5, 9.5], abs=1.5)


@pytest.mark.parametrize("overlay", [Label("retrun"), Label("pixels"), Plot("pixels")])
def test_a_wrong_field_lists_what_is_available_even_when_idle(overlay):
    env, _, _ = attach(Clock([9, 9]), overlays=overlay, step_trigger=False)
    with pytest.raises(ValueError, match=r"'index'.*'reward'.*'return'"):
        run(env, 1)
