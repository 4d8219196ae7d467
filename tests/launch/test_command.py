"""What `run` does to a command, before any env is recorded."""

import os
import signal
import subprocess
import sys
import venv

import pytest

from tests.launch.kit import JOBS, RUN, finish, messages, run

NOTHING = "found no env that took a step"


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def test_arguments_input_output_and_the_exit_code_are_the_commands_own(tmp_path):
    code = "import sys; print(sys.argv[1:], input(), 'torch' in sys.modules); sys.exit(7)"
    words = ["--to", "a b", "--", "$HOME", "", "-h"]
    done = run(python(code, *words), tmp_path, input="typed\n", code=7)
    assert done.stdout == f"{words} typed False\n"
    assert [message[: len(NOTHING)] for message in messages(done)] == [NOTHING]
    assert not list(tmp_path.iterdir())


def test_a_shell_script_hears_at_its_end_that_nothing_was_found(tmp_path):
    done = run(["sh", "-c", "yes | head -n 1; exit 3"], tmp_path, code=3)
    assert (done.stdout, done.stderr.count("\n"), NOTHING in done.stderr) == ("y\n", 1, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_job_once(tmp_path, number):
    code = f"import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [{number}]); print(flush=True)\n"
    code += f"print(int(s.sigwait([{number}]))); input(); print(s.sigpending())"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*RUN, *python(code)], start_new_session=True, **pipes) as process:
        process.stdout.readline()
        os.killpg(process.pid, number)  # as a terminal and a scheduler do
        assert process.communicate("\n")[0] == f"{number}\nset()\n"


def test_the_users_own_sitecustomize_and_path_still_work(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')\nNAME = 'own'")
    code = "import sitecustomize, sys; print(sitecustomize.NAME, sys.path)"
    path = {"PYTHONPATH": str(tmp_path)}
    plain = finish(python(code), tmp_path, variables=path)
    assert run(python(code), tmp_path, variables=path).stdout.endswith(plain.stdout)
    assert plain.stdout.startswith("mine\nown")


def test_a_python_that_lacks_the_package_is_named_once_and_runs_on(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    bare = tmp_path / "bare/bin/python"
    done = run(["sh", "-c", '"$0" -c "print(1)"; "$0" -c "print(2)"', bare], tmp_path)
    (message,) = messages(done)
    assert (done.stdout, message.startswith(f"{bare} cannot import")) == ("1\n2\n", True)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["--", "trian", "Go1"], "'trian' is no command that can be run."),
        (["--", "train.py"], "To start a script, write `python train.py`."),
        ([], "run needs a command"),
        (["--recorder", "mine.py:own", "--", "true"], "mine.py, which does not exist"),
        (["--recorder", str(JOBS / "recorders.py"), "--", "true"], "must be FILE.py:FUNCTION"),
        (["--recorder", f"{JOBS / 'recorders.py'}:smal_", "--", "true"], "the function smal_"),
        (["--to", "s3://clips", "--", "true"], "--to must be a local folder"),
    ],
)
def test_a_mistake_ends_with_one_message(tmp_path, words, told):
    done = finish([*RUN, *words], tmp_path, code=1)
    assert (done.stderr.count("\n"), told in done.stderr) == (1, True)


def test_other_programs_load_nothing_of_the_package(tmp_path):
    code = "import sys; print([x for x in sys.modules if x.startswith(('torchrec', 'wrapt'))])"
    assert finish(python(code), tmp_path).stdout == "[]\n"
