"""A job goes the same with `run`, with `wrap` and with a bare import as it does without them."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import NamedTuple

import psutil
import pytest

from tests.kit import needs
from tests.launch.kit import RUN, job, job_variables, messages
from torchrec_video import read_clips

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(300),
    pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc"),
]
EXTRA_SECONDS_TO_EXIT = 15  # of which ten may be drawing
ALL = "run", "wrap", "import"


class Script(NamedTuple):
    command: str
    ways: tuple[str, ...] = ("run", "wrap")
    code: int = 0
    clips: int = 1  # at least, under `run`
    signal: int | None = None  # that it gets once it waits


SCRIPTS = [
    Script("unguarded 2", ALL),
    Script("ordinary registered_in_the_script", ("run", "import")),
    Script("ordinary workers forkserver"),
    Script("ordinary workers spawn", ("run",)),
    Script("ordinary mujoco_in_workers"),
    Script("ordinary copies"),
    Script("ordinary single_envs", ("run",), clips=2),
    Script("ordinary single_envs_in_workers", ("run",)),
    Script("ordinary threads"),
    Script("ordinary sampling_thread", ("run",)),
    Script("ordinary pool_after_steps"),
    Script("ordinary viewer", ("run",)),
    Script("ordinary strict", ("run",)),
    Script("ordinary forked_child"),
    Script("ordinary never_closed"),
    Script("ordinary nan_policy", ("run", "import"), code=1),
    Script("ordinary evaluations", clips=10),
    Script("ordinary hydra_crash", ("run",), code=1),
    Script("ordinary faults sync", ("run",)),
    Script("ordinary faults async", ("run",)),
    Script("ordinary waits sync", ALL, code=-signal.SIGTERM, clips=0, signal=signal.SIGTERM),
    Script("ordinary waits async", ("run",), code=-signal.SIGTERM, clips=0, signal=signal.SIGTERM),
    Script("ordinary waits sync", code=-signal.SIGINT, signal=signal.SIGINT),
]


class Outcome(NamedTuple):
    code: int
    output: list[str]
    errors: list[str]  # the last line of each traceback, and each warning
    stderr: str
    seconds_to_exit: float  # from its last output


def outcome_of(script, way, folder):
    command, variables = job(*script.command.split()), job_variables()
    if way == "run":
        command = [*RUN, "--to", "videos", "--", *command]
    elif way:
        variables["RECORDS"] = way
    variables |= {"PYTHONUNBUFFERED": "1", "MARK_OF_THE_JOB": str(folder.parent)}
    folder.mkdir()
    with (folder / "stderr").open("w+") as stderr:
        options = {"cwd": folder, "env": variables, "text": True, "start_new_session": True}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, **options) as process:
            output, printed_at = [], time.monotonic()
            for line in process.stdout:
                output.append(line)
                printed_at = time.monotonic()
                if line == "waiting\n":
                    os.killpg(process.pid, script.signal)  # as a terminal or a scheduler does
            code, seconds = process.wait(), time.monotonic() - printed_at
        assert_nothing_is_left(variables["MARK_OF_THE_JOB"])
        stderr.seek(0)
        text = stderr.read()
    errors = [x for x in text.splitlines() if x.partition(":")[0].endswith(("Error", "Interrupt"))]
    errors += [x.partition("Warning: ")[2] for x in text.splitlines() if "Warning: " in x]
    return Outcome(code, output, errors, text, seconds)


def assert_nothing_is_left(mark):
    def left():
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("MARK_OF_THE_JOB") == mark:
                    yield process

    assert psutil.wait_procs(list(left()), timeout=10)[1] == []


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda x: f"{x.command} {x.signal or ''}".strip())
def test_a_job_goes_as_it_would_have(script, tmp_path):
    needs("gymnasium", "1.1"), pytest.importorskip("mujoco")
    plain = outcome_of(script, None, tmp_path / "plain")
    assert (plain.code, bool(plain.output)) == (script.code, True), plain.stderr
    for way in script.ways:
        found = outcome_of(script, way, tmp_path / way)
        assert (found.code, found.output) == (plain.code, plain.output), (way, found.stderr)
        assert found.errors == plain.errors, (way, found.stderr)
        assert found.seconds_to_exit < plain.seconds_to_exit + EXTRA_SECONDS_TO_EXIT
        if way == "run":
            clips = read_clips(tmp_path / way / "videos", undrawn=True)
            assert len(clips) >= script.clips, found.stderr
            has_failed = any("fail" in message for message in messages(found))
            assert has_failed == ("faults" in script.command), found.stderr
