import re
from pathlib import Path

import pytest

from tests.kit import Clock, needs
from torchrec_video import read_clips

ROOT = Path(__file__).parents[1]
# Blocks that are marked `py` are fragments, or need a simulator that only `tests/sims` has.
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    f"{page.name}-{index}": code
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_code_block_runs_and_what_it_records_is_finished(name, tmp_path, monkeypatch):
    if "make_vec" in BLOCKS[name] and "recipes" in name:
        needs("gymnasium", "1.1"), pytest.importorskip("mujoco")
    if "Walker2dEnv" in BLOCKS[name]:
        needs("torchrl", "0.15")
    if "import wandb" in BLOCKS[name]:
        pytest.importorskip("wandb")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)  # leave pytest's alone
    exec(BLOCKS[name], {"env": Clock([7, 9, 11], side=64)})
    records = any(call in BLOCKS[name] for call in (".rollout(", ".add(", ".step(", ".train("))
    assert bool(read_clips(tmp_path) or list(tmp_path.glob("runs/**/*.mp4"))) == records


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], target
