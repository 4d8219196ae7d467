"""Exits, write failures and many processes, with real subprocesses and real files."""

import gc
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.kit import Tape, decode, moments, run, scene, single, slow, transitions, warnings_as
from torchrec_video import Recorder, read_clips
from torchrec_video.encode.video import VideoWriter

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def play():
    """Runs a program of scripts.py, and sends it a signal when it says that it is ready."""
    server = subprocess.Popen(
        [sys.executable, "-m", "tests.threads.scripts"],
        cwd=ROOT,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )

    def play(name, folder, send=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            print(name, folder, free.getsockname()[1], sep="\t", file=server.stdin, flush=True)
        child, output = int(next(line for line in server.stdout if line.strip().isdigit())), ""
        while not (line := server.stdout.readline()).startswith("exit "):
            output += line
            if line == "ready\n":
                os.kill(child, send)
        return int(line.split()[1]), output

    with server:
        yield play
        os.killpg(server.pid, signal.SIGKILL)


def sidecars(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def assert_finished(folder):
    clips = read_clips(folder)
    assert clips
    assert all(len(decode(clip.path)) == clip.num_frames for clip in clips)
    return clips


@pytest.mark.parametrize(
    ("name", "code"), [("normal", 0), ("exit_code", 7), ("exception", 1), ("no_threads_at_exit", 0)]
)
def test_an_exit_without_close_finishes_the_file_and_keeps_the_exit_code(
    play, tmp_path, name, code
):
    assert play(name, tmp_path)[0] == code
    (clip,) = assert_finished(tmp_path)
    assert moments(decode(clip.path)) == [(0, t) for t in range(51)]


@pytest.mark.parametrize(("name", "code"), [("crash_in_a_live_env", 1), ("no_crash", 3)])
def test_a_program_that_dies_of_an_exception_saves_its_history(play, tmp_path, name, code):
    assert play(name, tmp_path)[0] == code
    found = [(clip.event, moments(decode(clip.path))) for clip in read_clips(tmp_path)]
    assert found == [("crash", [(0, t) for t in range(45, 51)])] * (code == 1)


def test_a_request_reaches_each_worker_once(play, tmp_path):
    assert play("request_in_workers", tmp_path)[0] == 0
    found = sidecars(tmp_path)
    assert ([f["num_frames"] for f in found], len({f["worker"] for f in found})) == ([3, 3], 2)


def test_ctrl_c_finishes_the_file(play, tmp_path):
    assert play("interrupt", tmp_path, signal.SIGINT)[0] == -signal.SIGINT
    (clip,) = assert_finished(tmp_path)
    assert clip.num_frames > 50
    assert moments(decode(clip.path)) == [(0, t % 256) for t in range(clip.num_frames)]


@pytest.mark.parametrize("keep_recorder", [False, True])
def test_collecting_the_env_finishes_the_file(tmp_path, keep_recorder):
    recorder = Recorder(tmp_path)
    env = single().append_transform(recorder)
    env.rollout(5)
    if not keep_recorder:
        del recorder
    del env
    gc.collect()
    assert [(clip.num_frames, clip.complete) for clip in assert_finished(tmp_path)] == [(6, True)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_lacks_at_most_two_seconds(play, tmp_path, number):
    assert play("killed", tmp_path, number)[0] == -number
    clips = read_clips(tmp_path)
    assert [clip.complete for clip in clips] == [False] * 12
    for clip in clips:
        assert len(decode(clip.path)) >= max(100 - 2 * clip.fps, clip.num_frames)


def test_only_what_plays_is_listed_after_an_early_kill(play, tmp_path):
    assert play("killed_early", tmp_path)[0] == -signal.SIGKILL
    with warnings_as("error"):
        clips = read_clips(tmp_path)
    assert len(sidecars(tmp_path)) == 16 > len(clips) >= 8
    assert all(len(decode(clip.path)) for clip in clips)


@pytest.mark.parametrize("name", ["fast_loop", "lossless_sigterm"])
def test_sigterm_in_a_fast_loop_takes_only_the_backlog(play, tmp_path, name):
    code, _ = play(name, tmp_path, signal.SIGTERM)
    complete = sum(clip.complete for clip in read_clips(tmp_path))
    if name == "lossless_sigterm":
        assert (code, complete >= 12 * 64) == (143, True)
    else:  # the backlog starts at 65 clips, and grows by one for every two that are done
        assert (code, complete >= 12 * 64 // 2) == (-signal.SIGTERM, True)


@pytest.mark.parametrize(
    ("name", "clips"), [("slow_logger_in_a_worker", 20), ("many_clips_in_a_worker", 64 * 20)]
)
def test_a_worker_that_is_given_a_few_seconds_finishes_its_folder(play, tmp_path, name, clips):
    play(name, tmp_path)
    assert [(c.num_frames, c.complete) for c in read_clips(tmp_path)] == [(4, True)] * clips


def test_a_forked_child_leaves_its_parents_clip_alone(play, tmp_path):
    assert play("forks", tmp_path)[0] == 0
    parent, child = (moments(decode(clip.path)) for clip in assert_finished(tmp_path))
    assert parent == [(0, t) for t in range(61)]
    assert child == [(1, t) for t in range(3)]


def test_a_full_disk_gives_one_error_and_what_was_written_plays(play, tmp_path):
    code, output = play("full_disk", tmp_path)
    broken, later = read_clips(tmp_path)
    assert code == 0
    assert output.count(f"Cannot write {broken.path}: [Errno 27] File too large") == 1
    assert (broken.complete, later.complete) == (False, True)
    assert len(decode(broken.path)) >= 30
    assert len(decode(later.path)) == 3


@pytest.mark.parametrize("format", ["mp4", "gif", "png"])
def test_a_folder_that_vanishes_spares_the_others_and_comes_back(tmp_path, format):
    recorder = Recorder([tmp_path / "gone", tmp_path / "safe"], format=format)
    env = single().append_transform(recorder)
    data = run(env, 60)
    recorder.flush()
    shutil.rmtree(tmp_path / "gone")
    with pytest.raises(RuntimeError, match=r"gone.video_000000"):
        run(env, 1, data), recorder.dump()
    recorder.dump()
    run(env, 2), env.close()
    assert [clip.num_frames for clip in assert_finished(tmp_path / "safe")] == [62, 3]
    assert [clip.num_frames for clip in assert_finished(tmp_path / "gone")] == [3]


def test_a_failing_encoder_keeps_earlier_frames_and_the_other_formats(tmp_path, monkeypatch):
    tape, writes, write = Tape(), [], VideoWriter.write
    recorder = Recorder([tmp_path, tape])

    def fail_on_the_sixth(writer, frame):
        writes.append(threading.current_thread())
        write(writer, frame.float() if len(writes) == 6 else frame)

    monkeypatch.setattr(VideoWriter, "write", fail_on_the_sixth)
    with pytest.raises(RuntimeError, match=r"video_000000\.mp4.*uint8"):
        recorder(transitions(scene(10))), recorder.dump()
    recorder.close()
    assert threading.current_thread() not in writes
    assert len(decode(read_clips(tmp_path)[0].path)) == 5
    assert len(tape.videos[0]) == 10


def test_an_unwritable_folder_is_refused_when_the_recorder_is_built(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"Cannot record to .*file.videos.*to="):
        Recorder(tmp_path / "file" / "videos")


def test_rivals_and_restarts_overwrite_nothing(tmp_path):
    def record(format):
        with Recorder(tmp_path, video_length=1, format=format) as recorder:
            recorder(transitions(scene(25)))

    rivals = [threading.Thread(target=record, args=(f,)) for f in ("gif", "gif", "png", "mp4")]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    record("gif")
    assert len({clip.path.stem for clip in assert_finished(tmp_path)}) == 125
    assert len(list(tmp_path.iterdir())) == 250


@pytest.mark.parametrize("name", [slow("parallel_env"), "collectors"])
def test_each_worker_finishes_a_clip_under_its_own_name(play, tmp_path, name):
    assert play(name, tmp_path)[0] == 0
    assert_finished(tmp_path)
    found = [fields for fields in sidecars(tmp_path) if fields["worker"]]
    assert len({fields["worker"] for fields in found}) == 4
    assert all(f"worker{fields['worker']}" in fields["path"] for fields in found)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_each_rank_of_a_distributed_collector_finishes_its_clip(play, tmp_path):
    assert play("distributed", tmp_path)[0] == 0
    assert_finished(tmp_path)
    assert {1, 2} <= {fields["rank"] for fields in sidecars(tmp_path)}


@pytest.mark.slow
def test_the_ranks_of_torchrun_share_a_folder(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run([*launcher, *address, ROOT / "examples/many_ranks.py"], cwd=tmp_path, check=True)
    assert_finished(tmp_path)
    found = sidecars(tmp_path / "videos" / "ranks")
    assert sorted((f["rank"], f["episode"]) for f in found) == [(0, 0), (0, 2), (1, 0), (1, 2)]
    assert all(f"rank{fields['rank']}" in fields["path"] for fields in found)
