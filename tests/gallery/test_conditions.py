"""One table of conditions and orders, which `list` and the page both pass."""

import json

import pytest

from tests.gallery.kit import copy

HINT = "a hint"
SLIP = "the values that there are"
CLIPS = {
    "a": {"step": 1000, "episode_return": 1234.5001, "success": True, "seed": 7}
    | {"info": {"level": "ice rink", "sweep": "lr=1,bs=2", "lr": 0.10000000149}},
    "b": {"step": 2_500_001, "episode_return": -2, "event": "fell", "success": False}
    | {"seed": 2**63 - 1, "info": {"level": "ep10", "lr": 3e-5}},
    "c": {"step": 1000, "episode_return": "nan", "event": "fell", "success": True, "seed": 1}
    | {"info": {"level": "Ep9", "seed": 8, "success": 0.0}},
    "d": {"step": 4, "episode_return": "-inf", "tag": "eval", "info": {"goal": [1, 2.5]}},
}
CONDITIONS = {
    "return<0": "bd",
    "return<−1e1": "d",  # noqa: RUF001
    "return=1234.5": "a",
    "return=1,235": "a",
    "return=1234": "",
    "return=nan": "c",
    "return=-inf": "d",
    "return!=-2": "acd",
    "step>1,000": "b",
    "Step >= 1_000": "abc",
    "step=2500000": "",
    "step~500001": "b",
    "lr=0.1": "a",
    "lr~e-05": "b",
    'goal="[1, 2.5]"': "d",
    "event=none": "ad",
    "tag~VAL": "d",
    "terminated=1": "abcd",
    "level='Ice rink'": "a",
    "sweep=lr=1,bs=2": "a",
    'level="x, step>1"': "",
    "event=fell, step>1000": "b",
    "event=fell and step>1000": "b",
    "event=fell && step>1000": "b",
    'level="ice rink", step>1': "a",
    "success=true": "a",
    "success=false": "bc",
    "success=none": "d",
    "info.success=0": "c",
    "seed=1": "",
    "seed>7": "bc",
    f"seed={2**63 - 1}": "b",
    f"seed>{2**63 - 2}": "b",
    "event:fell": "bc",
    "event: fell": "bc",
    "step>1000, event:fell": "b",
    "event:fell and step>1000": "b",
    "'event=fell'": "bc",
    '"step>1000"': "b",
    "'event=fell and step>1000'": "b",
    "step≥1000": "abc",
    "step ≤ 4": "d",
    "event≠fell": "ad",
    "step>1 000": "b",
    "step>=2\N{NARROW NO-BREAK SPACE}500\N{NARROW NO-BREAK SPACE}000, event=fell": "b",
    "event=": "ad",
    "event=fel": SLIP,
    "event!=fel": SLIP,
    "event:fel": SLIP,
    "step>": HINT,
    "step:>5": HINT,
    "evnt:fell": HINT,
    "event=fell,step>1000": HINT,
    "event=fell&&step>1000": HINT,
    "event=fell or step>1000": HINT,
    "step=>1000": HINT,
    "step>0x10": HINT,
    "step>1,5": HINT,
    "retrun<3": HINT,
    ">5": HINT,
}
# Lowest first, and highest first.
ORDERS = {
    "step": ("dacb", "bacd"),
    "return": ("dbac", "abdc"),
    "length": ("abcd", "abcd"),
    "level": ("cbad", "abcd"),
    "seed": ("acbd", "bcad"),
    "success": ("bcad", "abcd"),
}


@pytest.fixture
def folder(tmp_path, sample):
    for age, (name, fields) in enumerate(CLIPS.items()):
        copy(sample, tmp_path, name, created_ns=age * 10**6, **fields)
    return tmp_path


def test_list(cli, folder):
    def listed(*options):
        return "".join(
            row["file"][0] for row in json.loads(cli("list", folder, "--json", *options))
        )

    for text, expected in CONDITIONS.items():
        if expected == HINT:
            assert cli("list", folder, "--where", text, fails=True), text
        elif expected == SLIP:
            listed("--where", text)
            assert "Try 'fell', or 'event~fel'" in cli.errors, text
        else:
            assert (listed("--where", text), "No clip has" in cli.errors) == (expected, False), text
    for name, expected in ORDERS.items():
        assert (listed("--sort", name), listed("--sort", name, "--reverse")) == expected, name


def test_the_page(page, cli, folder):
    def cards(**view):
        script = """view => new Promise(done => {
          addEventListener("hashchange", () => done([...document.querySelectorAll(".card .name")]
            .map(name => name.textContent[0]).join("")));
          location.hash = new URLSearchParams(view);
        })"""
        return page.evaluate(script, view)

    page.goto(f"file://{cli('export', folder).strip()}")
    for text, expected in CONDITIONS.items():
        letters = cards(filter=text, order="up")
        if problem := page.inner_text("#search-problem"):
            letters = SLIP if "Try fell, or event~fel" in problem else HINT
        assert letters == expected, text
    for name, expected in ORDERS.items():
        assert (cards(sort=name, order="up"), cards(sort=name)) == expected, name
    assert cards(filter="step<0 retrun<3") == ""
    assert "not understood" in page.inner_text("#no-match")


def test_both_give_each_runs_success_rate_for_the_clips_shown(page, cli, tmp_path, sample):
    for seed, (run, success) in enumerate(zip("xxxyy", [1, 1, 0, 0, 1], strict=True)):
        copy(sample, tmp_path / "all" / run, f"c{seed}", success=bool(success), seed=seed)
    copy(sample, tmp_path / "all/x", "open", success=False, writing=True, complete=False)
    copy(sample, tmp_path / "all/z", "plain")
    head, *_, x, y = cli("list", tmp_path / "all").splitlines()
    assert head.split()[-2:] == ["success", "seed"]
    expected = ["66.7% (2 of 3 episodes, and 1 undecided)", "50% (1 of 2 episodes)"]
    assert (x, y) == (f"all/x: success {expected[0]}", f"all/y: success {expected[1]}")
    assert len(json.loads(cli("list", tmp_path / "all", "--json", "--where", "seed<2"))) == 2
    assert cli.errors == "all/x: success 100% (2 of 2 episodes) among the chosen clips\n"

    page.goto(f"file://{cli('export', tmp_path / 'all').strip()}")
    rates = page.locator(".rate")
    assert rates.all_text_contents() == [f"all/x {expected[0]}", f"all/y {expected[1]}"]
    page.fill("#search", "seed=2")
    assert rates.all_text_contents() == ["all/x 0% (0 of 1 episode)"]
    assert all(words in page.inner_text(".facts") for words in ("failure", "seed 2"))
    page.fill("#search", "")
    page.select_option("#success", "success")
    assert page.inner_text("#count") == "3 of 7 clips"
