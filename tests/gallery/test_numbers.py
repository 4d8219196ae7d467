"""The player's plots of a clip's numbers."""

import json
import re

import numpy as np
import pytest

from tests.gallery.browser import expect, press, shown, until
from tests.gallery.kit import add_numbers, ask, copy, record, served
from tests.gallery.plots import download, plot, share, tick, values
from tests.kit import slow
from torchrec_video import Event, Recorder

FRAMES = np.arange(10)
OPAQUE_COLOURS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return [...new Set(new Uint32Array(data.buffer))].filter(pixel => pixel >>> 24 === 255)
    .map(pixel => [0, 8, 16].map(shift => (pixel >> shift) & 255));
}"""


@pytest.mark.parametrize("mode", ["served", slow("exported")])
def test_plots_follow_the_player_with_exact_values_and_marks(page, cli, tmp_path, sample, mode):
    action = (FRAMES[:, None] / 7 + [0, 1]).astype(np.float32)
    action[2], action[7, 1] = np.nan, -np.inf
    arrays = {
        "action": action,
        "action.present": FRAMES != 2,
        "obs/<b>": np.asfortranarray(np.arange(10 * 2000).reshape(10, 2000) / 3),
        "big": (2**63 - 10 + FRAMES).astype(">u8"),
        "half": (-FRAMES / 8).astype(np.float16),
        "__proto__": FRAMES == 3,
        "state/qpos": -FRAMES.astype(np.int8),
    }
    path = copy(sample, tmp_path, "a", event="fell", event_frame=4)
    add_numbers(path, arrays, save=np.savez if mode == "served" else np.savez_compressed)
    with served(tmp_path) as address:
        page.goto(address if mode == "served" else f"file://{cli('export', tmp_path).strip()}")
        page.click(".card a")
        names = ["action", "obs/<b>", "big", "half", "__proto__", "reward", "return"]
        expect(page.locator(".plot h3")).to_have_text(names)
        expect(page.locator("#clock")).to_contain_text("/ 9")
        action_plot = plot(page, "action")
        width = action_plot.locator(".over").bounding_box()["width"]
        action_plot.locator(".over").click(position={"x": 0.35 * width, "y": 20})
        expect(page.locator("#clock")).to_contain_text("frame 3 /")
        if mode == "served":  # on file://, no script may read a video's pixels
            until(page, lambda: shown(page) == [3])
        expect(values(page, "action")).to_have_text([str(value) for value in action[3]])
        for name, text in {"big": str(2**63 - 7), "half": "-0.375", "__proto__": "true"}.items():
            expect(values(page, name)).to_have_text([text])
        marks = [action_plot.locator(kind) for kind in (".playhead", ".mark.event", ".mark.bad")]
        assert [share(mark) for mark in marks] == pytest.approx([35, 45, 75])
        assert [63, 123, 232] in action_plot.locator("canvas").evaluate(OPAQUE_COLOURS)

        heat = plot(page, "obs/<b>")
        assert [244, 226, 110] in heat.locator("canvas").evaluate(OPAQUE_COLOURS)
        heat.locator("input").fill("1-2, 1999")
        expect(heat).not_to_have_class(re.compile("heat"))
        expect(values(page, "obs/<b>")).to_have_text([str(n / 3) for n in (6001, 6002, 7999)])
        press(page, "Enter ArrowLeft")
        expect(values(page, "action")).to_have_text(["gap", "gap"])

        tick(page, "state/qpos"), tick(page, "action")
        expect(values(page, "state/qpos")).to_have_text(["-2"])
        expect(action_plot).to_have_count(0)
        page.get_by_text("First -inf: action[1], frame 7").click()
        expect(values(page, "action")).to_have_text(["1", "-inf"])

        box = action_plot.locator(".over").bounding_box()
        page.mouse.move(box["x"] + 0.55 * width, box["y"] + 20)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.85 * width, box["y"] + 20, steps=3)
        page.mouse.up()
        until(page, lambda: share(plot(page, "reward").locator(".playhead")) == 62.5)
        page.click("#whole")
        until(page, lambda: share(plot(page, "reward").locator(".playhead")) == 75)


def test_a_grid_shows_one_env_and_its_csv_has_all_with_names_as_text(page, cli, tmp_path, sample):
    speed = np.arange(20.0).reshape(10, 2)
    speed[5, 1] = np.nan
    names = ["=1+1", "1e5", 'a,"b"\n;@c', "frame", "видео"]
    arrays = {"speed": speed, "state": speed[..., None] * 0, "frame.present": speed != 1}
    arrays |= {name: np.full((10, 2), 7) for name in names}
    add_numbers(copy(sample, tmp_path, "a"), arrays, lead=(10, 2), envs=[4, 9])
    page.goto(f"file://{cli('export', tmp_path).strip()}")
    page.click(".card a")
    press(page, "Home")
    expect(values(page, "speed")).to_have_text(["0"])
    page.get_by_label("Env", exact=True).select_option("env 9")
    expect(values(page, "speed")).to_have_text(["1"])
    expect(page.locator("#first-bad")).to_have_text("First nan: speed, env 9, frame 5")
    head, *rows = download(page)
    assert head[:8] == ["_frame", "env", "speed", "'=1+1", "'1e5", 'a,"b"\n;\'@c', "frame", "видео"]
    assert head[8:] == ["reward", "return", "episode_step", "terminated", "truncated"]
    assert rows[1] == ["0", "9", "1", "7", "7", "7", "", "7", "1", "1", "0", "false", "false"]
    assert (len(rows), rows[11][:3]) == (20, ["5", "9", "nan"])


def test_clips_in_step_share_plots_and_a_damaged_file_spoils_nothing_else(page, tmp_path, sample):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    add_numbers(copy(sample, tmp_path, "a"), {"x": FRAMES, "object": np.array([Trap()] * 10)})
    add_numbers(record(tmp_path, 4, fps=5).path, {"x": 100 + np.arange(4)})
    cut = add_numbers(copy(sample, tmp_path, "cut"), {})
    cut.write_bytes(cut.read_bytes()[:500])
    with served(tmp_path) as address:
        ids = {c["file"][0]: c["id"] for c in json.loads(ask(address, "/clips").body)["clips"]}
        page.goto(f"{address}#open={ids['a']}+{ids['v']}+{ids['c']}")
        expect(page.locator("#numbers-problem")).to_contain_text("cut.npz is damaged")
        expect(page.locator("#numbers-problem")).to_contain_text("object: It holds no bools")
        until(page, lambda: min(shown(page)) > 0)
        press(page, "Home" + " ArrowRight" * 5)
        until(page, lambda: shown(page) == [5, 2, 5])
        expect(values(page, "x")).to_have_text(["5", "102"])
        colour = "(nodes, name) => nodes.map(node => getComputedStyle(node)[name])"
        keys = plot(page, "x").locator(".key path").evaluate_all(colour, "stroke")
        dots = page.locator(".pane .dot").evaluate_all(colour, "backgroundColor")
        assert (keys, len(set(dots))) == (dots[:2], 3)
        press(page, "End")
        expect(values(page, "x")).to_have_text(["9", "103"])

        # A flipped bit, and then a link out of the folder.
        file = add_numbers(tmp_path / "a.mp4", {"x": np.full((10, 9000), 7, np.uint8)})
        file.write_bytes(file.read_bytes().replace(b"\7\7\7", b"\7\6\7", 1))
        assert ask(address, f"/clips/{ids['a']}/numbers/5").status == 422
        file.unlink()
        file.symlink_to(add_numbers(copy(sample, tmp_path.with_suffix(".other"), "b"), {}))
        assert ask(address, f"/clips/{ids['a']}/numbers").status == 404
    assert not (tmp_path / "unpickled").exists()


def test_export_keeps_only_the_numbers_of_clips_that_are_there(cli, tmp_path, sample):
    add_numbers(copy(sample, tmp_path, "a"), {"wide": np.zeros((10, 9000))})
    cli("export", tmp_path)
    folder = tmp_path / "index_numbers"
    assert len(list(folder.glob("*.js"))) == 2
    assert "Copyright (c) 2022 Leon Sorokin" in (tmp_path / "index.html").read_text()
    (folder / "mine.js").write_text("")
    (tmp_path / "a.json").unlink()
    cli("export", tmp_path)
    assert [file.name for file in folder.iterdir()] == ["mine.js"]


def test_a_recorders_own_numbers_are_plotted_on_their_frames(page, tmp_path):
    pixels, event = np.full((2, 32, 32, 3), 99, np.uint8), Event("fell", before=5, after=2)
    with Recorder(tmp_path, event_trigger=event, data=["action", "height"]) as recorder:
        recorder.add(pixels)
        for step in range(1, 12):
            results = {"fell": np.array([False, step == 8]), "height": np.array([0, step / 4])}
            action = {"action": np.full((2, 2), np.nan if step == 7 else step, np.float32)}
            recorder.add(pixels, reward=np.ones(2), values=results, policy_values=action)
    with served(tmp_path) as address:
        page.goto(address)
        page.click(".card a")
        expect(page.locator("#clock")).to_contain_text("/ 7")
        page.get_by_text("First nan: action[0], frame 3").click()
        expect(page.locator("#clock")).to_contain_text("frame 3 /")  # step 6, which step 7 saw
        expect(values(page, "height")).to_have_text(["1.5"])
        expect(values(page, "action")).to_have_text(["nan", "nan"])
