"""Where it happens, in Chromium: the rates by factors, their clips, and the true success rate."""

import json
import shutil

import numpy as np
import pytest

from tests.gallery.browser import expect, press, texts
from tests.gallery.kit import numbered, served
from torchrec_video import Event, Keep, Recorder, Replay

STAIRS = "<b>\"stairs\" & 'steps'"  # no filter could quote it, and it is no HTML
TERRAINS = np.array(["flat", "Flat", STAIRS, "ice"])
ENVS = 61  # the last is alone on the ice


class Walkers:
    """Envs that fall five times as often on the stairs."""

    num_envs = ENVS
    auto_reset = True

    def __init__(self, chance):
        self.random = np.random.default_rng(0)
        self.terrain = np.append(np.arange(ENVS - 1) % 3, 3)
        self.chances = chance * np.where(self.terrain == 2, 5, 1)

    def reset(self):
        return np.zeros((ENVS, 3), np.float32), self.info()

    def step(self, _):
        fell = self.random.random(ENVS) < self.chances
        states = np.zeros((ENVS, 3), np.float32)
        return states, np.ones(ENVS), fell, fell & False, self.info() | {"fell": fell}

    def info(self):
        return {
            "terrain": TERRAINS[self.terrain].tolist(),
            "level": np.arange(ENVS) % 2,
            "twist": self.random.uniform(-1, 1, ENVS),
        }


def record_run(folder, chance):
    event = Event("fell", name="fell", before=1, after=0, limit=1, per=25)
    info = {"terrain": "terrain", "level": "level", "twist[0]": "twist"}
    replay = Replay(state="observation")
    with Recorder(folder, render=replay, event_trigger=event, info=info) as recorder:
        env = recorder.wrap(Walkers(chance))
        env.reset()
        for _ in range(1000):
            env.step(None)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("factors") / "all"
    record_run(folder / "a", 0.02)
    record_run(folder / "b", 0.01)
    return folder


def factors_of_clips(folder):
    return [json.loads(file.read_text())["factors"] for file in folder.glob("*.json")]


def factor(page, name):
    return page.locator(".factor", has=page.locator("h3").get_by_text(name, exact=True))


def expect_clips(page, count):
    expect(page.locator("#count")).to_contain_text(f"{count} of ")
    assert page.inner_text("#count").split()[0] == str(count)


def test_the_factors_are_ranked_with_the_rates_of_list(page, show, cli, runs):
    rows = json.loads(cli("list", runs / "a", "--by", "terrain", "--json"))
    show(page, runs / "a")
    expect(page.locator("#factors-hint")).to_contain_text("newest fifth of the run (steps 800 to")
    assert texts(page, ".matters h3")[0] == "terrain"
    terrain = factor(page, "terrain")
    expect(terrain.locator("p")).to_contain_text(f"times as frequent on {STAIRS} (terrain)")
    assert terrain.locator(".group-label").all_text_contents() == [x["value"] for x in rows]
    shown = [float(x.rstrip("?")) for x in terrain.locator(".factor-rate").all_text_contents()]
    assert shown == pytest.approx([1000 * row["rate"] for row in rows], rel=0.05)
    # One env on the ice is too little to tell, and it has only one level.
    assert terrain.locator(".unsure .group-label").all_text_contents() == ["ice"]
    assert page.locator("#pair option:checked").text_content() == "terrain by level"
    assert page.locator(".factor-cell.unsure").count() == 2
    assert page.locator(".factor-cell.unseen").count() == 1
    assert page.locator("#factors b").count() == 0


def test_a_group_or_a_cell_leads_to_exactly_its_clips(page, show, runs):
    clips = factors_of_clips(runs / "a")
    show(page, runs / "a")
    for index, terrain in enumerate([STAIRS, "flat", "Flat"]):
        row = factor(page, "terrain").locator("button", has=page.get_by_text(terrain, exact=True))
        row.click()
        expect_clips(page, sum(x["terrain"] == terrain for x in clips))
        if not index:
            page.reload()
        expect(row).to_have_attribute("aria-pressed", "true")
        expect(page.locator("#picked")).to_contain_text(f"fell where terrain is {terrain}: ")

    page.locator(".factor-cell").first.focus()
    press(page, "ArrowRight Enter")
    expect_clips(page, sum((x["terrain"], x["level"]) == (STAIRS, 1) for x in clips))
    page.locator(".card a").first.click()
    expect(page.locator(".clip-factors")).to_contain_text(f"terrain {STAIRS}level 1twist[0]")
    press(page, "Escape")
    page.locator(".factor-cell.unseen").click()
    expect(page.locator("#no-match")).to_contain_text("This group has no clip of that cause")

    page.click("#more-factors")
    found = 0
    for row in factor(page, "twist[0]").locator("button").all():
        row.dispatch_event("click")
        found += int(page.inner_text("#count").split()[0])
    assert found == len(clips)
    page.select_option("#pair", label="level by twist[0]")
    assert sorted(texts(page, ".grid-name")) == ["level", "twist[0]"]
    page.click("#clear-picked")
    expect(page.locator("#count")).to_have_text(f"{len(clips)} clips")


def test_the_filter_knows_factors_as_list_does(page, show, cli, runs):
    show(page, runs / "a")
    for text in "factors.twist[0]>0", "twist[0]>0", "episode_step<9", "factors.level=1":
        listed = json.loads(cli("list", runs / "a", "--undrawn", "--json", "--where", text))
        page.fill("#search", text)
        expect_clips(page, len(listed))
        assert listed
    page.goto(f"{page.url.partition('#')[0]}#groups=[null")
    expect(page.locator("#count")).not_to_contain_text(" of ")


def test_a_second_run_comes_live_and_stands_beside_the_first_on_a_phone(page, runs, tmp_path):
    shutil.copytree(runs / "a", tmp_path / "all/a")
    page.set_viewport_size({"width": 360, "height": 700})
    with served(tmp_path / "all") as address:
        page.goto(address)
        rates = factor(page, "terrain").first.locator(".factor-rate")
        rates.first.wait_for()
        alone = rates.all_text_contents()
        page.locator(".factor-row").first.focus()
        shutil.copytree(runs / "b", tmp_path / "b").rename(tmp_path / "all/b")
        expect(page.locator("#factor-lists .run")).to_have_text(["all/a", "all/b"])
        expect(page.locator(".factor-row").first).to_be_focused()
        assert rates.all_text_contents() == alone
        left, right = (x.bounding_box() for x in factor(page, "terrain").all())
        assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
        assert len(texts(page, ".cause-figures > span")) == 2
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        factor(page, "terrain").last.locator("button").first.click()
        expect_clips(page, sum(x["terrain"] == STAIRS for x in factors_of_clips(runs / "b")))
        assert texts(page, ".picked-run .run") == ["all/b"]


def test_the_success_rate_counts_deleted_clips_unless_some_are_chosen(page, show, tmp_path):
    options = {"format": "gif", "per_episode": True, "success": "ok", "keep": Keep(worst=2)}
    with Recorder(tmp_path / "run", **options) as job:
        for episode in range(10):
            is_good = episode >= 3
            job.add(numbered(0))
            job.add(numbered(1), reward=episode, terminated=True, values={"ok": is_good})
    show(page, tmp_path / "run")
    expect(page.locator("#rates")).to_have_text("Success 70% (7 of 10 episodes)")
    page.fill("#search", "return<5")
    chosen = "Success among the chosen clips 0% (0 of 2 episodes)"
    expect(page.locator("#rates")).to_have_text(chosen)
    show(page, tmp_path / "run", "--where", "return<5", "--out", tmp_path / "out")
    expect(page.locator("#rates")).to_have_text("Success 70% (7 of 10 episodes)")
