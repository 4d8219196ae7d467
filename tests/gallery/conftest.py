import pytest

from tests.gallery.kit import copy, record
from tests.kit import CHROMIUM, CHROMIUM_FLAGS
from torchrec_video.cli import main


@pytest.fixture
def cli(capsys):
    """Runs the command, and returns what it printed, or its error."""

    def run(*arguments, fails=False):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        out, run.errors = capsys.readouterr()
        assert bool(status) == fails, run.errors
        return run.errors if fails else out

    return run


@pytest.fixture
def show(cli):
    """Exports a folder, and opens that in a page."""

    def show(page, folder, *options):
        page.goto(f"file://{cli('export', folder, *options).strip()}")

    return show


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    return record(tmp_path_factory.mktemp("sample"))


@pytest.fixture
def run_folder(tmp_path, sample):
    """Four clips, a to d by age, whose fields give every sort another order."""
    rows = {
        "a": {"step": 30, "episode_return": 5.5, "info": {"lr": 0.1, "level": "ice rink"}},
        "b": {"step": 1000, "episode_return": -2, "event": "fell", "event_frame": 3},
        "c": {
            "step": 200,
            "episode_return": "nan",
            "info": {"lr": 0.10000000149, "seed": 2**63 - 1},
        },
        "d": {
            "step": 4,
            "episode_return": 40,
            "terminated": False,
            "truncated": True,
            "tag": "eval",
        },
    }
    for age, (name, fields) in enumerate(rows.items()):
        copy(sample, tmp_path / "run", name, created_ns=age * 10**6, **fields)
    return tmp_path / "run"


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page in Chromium. Any error in its script fails the test."""
    page, errors = browser.new_page(viewport={"width": 1100, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []
