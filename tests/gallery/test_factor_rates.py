"""The trend and the rates by factors that `list` prints, against planted effects."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.gallery.kit import write_counts
from tests.kit import slow
from torchrec_video import Event, Keep, Recorder, Replay
from torchrec_video.cli import main
from torchrec_video.timeline import episode_table

TERRAINS = np.array(["flat", "stairs_down", "slope", "<rough>\x1b"])
CHANCE = 0.004


def run(folder, envs, steps, chance, factors=dict, limit=None, seed=0, on_end=None, **options):
    """`chance(step)` of a fall is asked for before each step, and `factors()` after it."""
    draws, ages = np.random.default_rng(seed), np.zeros(envs, int)
    states = np.zeros((envs, 1))
    event = Event(
        "why", before=1, after=0, name="ended", **options.pop("room", {"limit": 1, "per": 10**9})
    )
    values = factors()
    options |= {"render": Replay(), "event_trigger": event, "info": {x: x for x in values}}
    with Recorder(folder, **options) as recorder:
        recorder.add(states, values=values)
        for step in range(steps):
            fell = draws.random(envs) < chance(step)
            ages += 1
            is_cut = np.full(envs, bool(limit) and step % limit == limit - 1)
            ended = fell | is_cut
            flags = {"terminated": fell, "truncated": is_cut, "first": ended}
            values = factors() | {"why": {"fell": fell}}
            recorder.add(states, reward=np.ones(envs), values=values, **flags)
            if on_end:
                on_end(ended)


class Robots:
    """They fall 5 times as often on stairs, 8 times after a push and 3 times with little grip."""

    def __init__(self, envs, seed):
        self.draws = draws = np.random.default_rng(seed)
        self.terrain, self.friction = draws.integers(4, size=envs), draws.random(envs)
        self.pushed, self.noise = np.zeros(envs, bool), draws.random(envs, np.float32)

    def chance(self, step):
        stairs, slippery = np.where(self.terrain == 1, 5, 1), np.where(self.friction < 0.2, 3, 1)
        return CHANCE * stairs * slippery * np.where(self.pushed, 8, 1)

    def factors(self):
        self.pushed = self.draws.random(len(self.pushed)) < 0.04
        names = "friction", "pushed", "noise"
        return {"terrain": TERRAINS[self.terrain].tolist()} | {x: getattr(self, x) for x in names}

    def on_end(self, ended):
        self.terrain[ended] = self.draws.integers(4, size=ended.sum())
        self.pushed &= ~ended


def listed(capsys, *arguments):
    assert main(["list", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def by(capsys, folder, factor, *where):
    conditions = [word for condition in where for word in ("--where", condition)]
    return json.loads(listed(capsys, folder, "--by", factor, "--json", *conditions))


def figures(text, name):
    (line,) = (
        line for line in text.splitlines() if line.split()[:1] == [name] and " is " not in line
    )
    return [
        float(x.replace(",", "")) if x[-1].isdigit() else x
        for x in re.split(r"\s\s+", line.strip())[1:]
    ]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder, robots = tmp_path_factory.mktemp("planted"), Robots(256, 1)
    room = {"limit": 1, "per": 100}
    run(folder, 256, 2000, robots.chance, robots.factors, on_end=robots.on_end, room=room)
    return folder


def test_list_names_the_planted_effects_with_their_ratios(planted, capsys):
    text = listed(capsys, planted)
    ratios = {
        place: float(x) for x, place in re.findall(r"fell is (\S+) times as frequent (.*) as", text)
    }
    assert ratios.pop("on stairs_down (terrain)") == pytest.approx(5, rel=0.3)
    assert ratios.pop("where pushed is true") == pytest.approx(8, rel=0.3)
    ((place, ratio),) = ratios.items()
    assert re.fullmatch(r"where friction is under 0\.\d+", place)
    assert 1.7 < ratio < 3.6
    assert "In the newest fifth of the run" in text


def test_by_gives_events_and_steps_for_each_value_of_a_part(planted, capsys):
    rows = by(capsys, planted, "Terrain")
    assert [row["value"] for row in rows] == sorted(TERRAINS)
    assert sum(row["env_steps"] for row in rows) == pytest.approx(256 * 400, rel=0.03)
    whole = by(capsys, planted, "pushed", "step>=0")
    assert sum(row["events"] for row in whole) == figures(listed(capsys, planted), "ended/fell")[0]
    assert [(row["event"], row["value"]) for row in whole] == [("ended/fell", x) for x in (0, 1)]
    ranges = by(capsys, planted, "friction", "step<1000, terrain=flat", "cause=fell")
    assert [row["from"] for row in ranges[1:]] == [row["below"] for row in ranges[:-1]]
    assert 4 <= len(ranges) <= 6
    assert by(capsys, planted, "friction", "cause=slip") == []
    text = listed(capsys, planted, "--by", "terrain")
    assert ("newest fifth" in text, "\x1b" in text, r"<rough>\x1b" in text) == (True, False, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "terain"], "Use one of: episode_step, terrain, friction"),
        (
            ["--by", "terrain", "--where", "return<3"],
            "Use one of: step, event, cause, episode_step",
        ),
    ],
)
def test_a_name_that_is_no_factor_is_an_error_that_lists_them(planted, capsys, arguments, message):
    assert main(["list", str(planted), *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_clip_has_the_factors_of_its_event(planted, capsys):
    clips = json.loads(
        listed(capsys, planted, "--undrawn", "--json", "--where", "factors.pushed=true")
    )
    assert 0 < len(clips) < 20
    assert all(x["factors"]["episode_step"] == x["episode_length"] - 1 for x in clips)
    assert not all(x["info"]["pushed"] for x in clips)  # which is as of the step's end
    first = json.loads(listed(capsys, planted, "--undrawn", "--json", "--where", "episode_step<9"))
    assert 0 < max(x["episode_length"] for x in first) <= 9


@pytest.mark.parametrize("runs", [4, slow(30)])
def test_intervals_cover_the_true_rates_also_in_a_thinned_sample(
    tmp_path, capsys, monkeypatch, runs
):
    monkeypatch.setattr(episode_table, "_SAMPLED_EVENTS", 600)
    monkeypatch.setattr(episode_table, "_SAMPLED_STEPS", 6000)
    covered, widths = [], []
    for seed in range(runs):
        robots = Robots(128, seed)
        robots.friction[:] = 1
        folder = tmp_path / str(seed)
        run(folder, 128, 1000, robots.chance, robots.factors, seed=seed + 99, on_end=robots.on_end)
        truths = {x: CHANCE * (5 if x == "stairs_down" else 1) for x in TERRAINS}
        rows = by(capsys, folder, "terrain", "step>=0", "pushed=false")
        truths[True] = 8 * CHANCE
        rows += by(capsys, folder, "pushed", "step>=0", "terrain!=stairs_down")[1:]
        covered += [row["low"] <= truths[row["value"]] <= row["high"] for row in rows]
        widths += [row["high"] / row["low"] for row in rows]
    assert len(covered) == 5 * runs
    assert np.mean(covered) >= 0.9
    assert np.median(widths) < 1.9


@pytest.mark.parametrize("runs", [2, slow(40)])
def test_thirty_factors_with_no_effect_are_named_in_at_most_one_run_in_twenty(
    tmp_path, capsys, runs
):
    named = 0
    for seed in range(runs):
        draws, envs = np.random.default_rng(seed), 128
        of_env = draws.random((10, envs))
        of_episode = draws.integers(5, size=(10, envs))
        frailty = draws.gamma(4, 1 / 4, envs)  # some envs fall more, for a reason that is no factor

        def factors(draws=draws, fixed=(of_env, of_episode)):
            columns = [*fixed[0], *fixed[1].copy(), *(draws.random((10, 128)) < 0.1)]
            return {f"f{index}": column for index, column in enumerate(columns)}

        def on_end(ended, draws=draws, of_episode=of_episode):
            of_episode[:, ended] = draws.integers(5, size=(10, ended.sum()))

        chance = lambda step, frailty=frailty: 0.04 * frailty  # noqa: E731
        run(tmp_path / str(seed), envs, 400, chance, factors, seed=seed + 99, on_end=on_end)
        named += bool(re.search(r"(where|on) f\d+", listed(capsys, tmp_path / str(seed))))
    assert named <= runs // 20


def test_the_trend_shows_learning_while_every_episode_still_ends_in_a_fall(tmp_path, capsys):
    run(tmp_path, 64, 2500, lambda step: 0.1 if step < 1250 else 0.02)
    text = listed(capsys, tmp_path)
    assert figures(text, "ended/fell")[2:] == pytest.approx([10, 50], rel=0.1)
    assert figures(text, "return")[1:] == pytest.approx([10, 50], rel=0.1)
    assert figures(text, "length") == figures(text, "return")


def test_time_outs_that_come_together_leave_the_trend_flat(tmp_path, capsys):
    run(tmp_path, 64, 2500, lambda step: 0.005, limit=1000)
    assert figures(listed(capsys, tmp_path), "ended/fell")[1:] == pytest.approx([200] * 3, rel=0.2)


@pytest.mark.parametrize(("steps", "last_fifth"), [(510, []), (1400, ["no event"])])
def test_a_last_fifth_with_no_fall_shows_none(tmp_path, capsys, steps, last_fifth):
    run(tmp_path, 2, steps, lambda step: step < 0.8 * steps - 10)
    assert figures(listed(capsys, tmp_path), "ended/fell")[3:] == last_fifth


def test_a_restart_comes_after_what_went_before_it(tmp_path, capsys):
    run(tmp_path, 2, 1250, lambda step: 1, limit=5)
    run(tmp_path, 2, 1250, lambda step: 0, limit=5)
    assert figures(listed(capsys, tmp_path), "ended/fell") == [2500, 2, 1, "no event"]
    assert by(capsys, tmp_path, "episode_step") == []


def test_several_folders_are_listed_apart(tmp_path, capsys):
    for name, chance in {"a": 1, "b": 0.1}.items():
        run(tmp_path / name / "videos", 2, 100, lambda step, chance=chance: chance)
    text = listed(capsys, tmp_path / "a/videos", tmp_path / "b/videos", "--undrawn")
    assert re.findall(r"^(\w)/videos/video(_000000|:)", text, re.M) == [
        *[(name, "_000000") for name in "ab"],
        *[(name, ":") for name in "ab"],
    ]
    assert "a/videos/video: 200 episodes ended in 200 env steps" in text


def test_counts_of_the_earlier_release_show_the_batchs_steps_between_events(tmp_path, capsys):
    write_counts(tmp_path, {"fell": [50, 25, 25, 25, 10]})
    text = listed(capsys, tmp_path)
    assert ("batch steps between" in text, "return" in text) == (True, False)
    assert figures(text, "fell") == [135, 9.26, 5, 25]
    assert main(["list", str(tmp_path), "--by", "terrain"]) == 1
    assert "earlier releases saved none" in capsys.readouterr().err


def test_the_first_table_of_episodes_still_opens(tmp_path, capsys):
    shutil.copytree(Path(__file__).parents[1] / "stored_episodes_1", tmp_path / "run")
    rows = by(capsys, tmp_path / "run", "terrain", "step>=0")
    assert [(x["value"], x["events"], x["env_steps"]) for x in rows] == [
        ("ice", 20, 20),
        ("sand", 0, 20),
    ]


@pytest.mark.parametrize("render", [False, Replay()], ids=["videos", "undrawn"])
def test_a_success_rate_counts_the_clips_that_are_gone(tmp_path, capsys, render):
    frames = np.zeros((8, 8, 3), np.uint8) if render is False else np.zeros(3)
    options = {"per_episode": True, "success": "ok", "keep": Keep(worst=2), "render": render}
    with Recorder(tmp_path / "run", format="gif", **options) as recorder:
        for episode in range(10):
            recorder.add(frames)
            recorder.add(frames, reward=episode, terminated=True, values={"ok": episode >= 3})
    assert "run: success 70% (7 of 10 episodes)\n" in listed(capsys, tmp_path / "run")
    chosen = listed(capsys, tmp_path / "run", "--undrawn", "--where", "return<5")
    assert "run: success 0% (0 of 2 episodes) among the chosen clips" in chosen
