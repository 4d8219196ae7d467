"""What `serve` gives out, and to whom."""

import asyncio
import io
import json
import socket
import sys
import time

import numpy as np
import pytest
from PIL import Image

from tests.gallery.kit import ask, copy, number_in, record, served
from torchrec_video.gallery import catalog

pytest.importorskip("uvicorn")


def clips_of(address):
    return {clip["file"]: clip for clip in json.loads(ask(address, "/clips").body)["clips"]}


def test_a_clip_comes_whole_in_ranges_and_at_the_size_that_the_page_saw(run_folder):
    data = (run_folder / "a.mp4").read_bytes()
    with served(run_folder) as address:
        path = f"/clips/{clips_of(address)['a.mp4']['id']}"
        whole, part = ask(address, path), ask(address, path, Range="bytes=10-19")
        assert (whole.body, whole.headers["Content-Type"]) == (data, "video/mp4")
        assert (part.status, part.body) == (206, data[10:20])
        assert ask(address, path, Range=f"bytes={len(data)}-").status == 416
        assert ask(address, path, Range="bytes=" + "0-0," * 99).status == 416
        assert ask(address, f"{path}?size=100").body == data[:100]
        tail = ask(address, f"{path}?size=100", Range="bytes=90-")
        assert (tail.body, tail.headers["Content-Range"]) == (data[90:100], "bytes 90-99/100")
    with served(run_folder) as address:  # an address outlives the server
        assert ask(address, path).body == data


@pytest.mark.parametrize("headers", [[], [(b"range", b"bytes=10-19")]])
def test_a_file_that_goes_just_before_it_is_opened_is_not_found(run_folder, monkeypatch, headers):
    """As when a dump renames a clip that is being watched."""
    from torchrec_video.gallery import app

    folders, sent, respond = catalog.Catalog([run_folder]), [], app.FileResponse.__call__
    answer = app.make_app(folders, app.Live(folders), "secret")

    async def rename_then_respond(response, *arguments):
        response.path.rename(run_folder / "renamed.mp4")
        await respond(response, *arguments)

    async def send(message):
        sent.append(message)

    monkeypatch.setattr(app.FileResponse, "__call__", rename_then_respond)
    scope = {
        "type": "http",
        "method": "GET",
        "path": f"/clips/{next(iter(folders.entries))}",
        "query_string": b"token=secret",
        "headers": [(b"host", b"localhost"), *headers],
    }
    asyncio.run(answer(scope, asyncio.Future, send))
    assert [message.get("status") for message in sent] == [404, None]
    assert b"This clip is not here" in sent[1]["body"]


def test_a_poster_shows_the_event_or_else_the_middle(tmp_path):
    for format in ("mp4", "webm", "gif", "png"):
        record(tmp_path, 20, (33, 47), format=format)
    record(tmp_path, 20, (200, 1120), event_at=17)
    with served(tmp_path) as address:
        paths = [f"/clips/{clip['id']}/poster" for clip in clips_of(address).values()]
        posters = [np.array(Image.open(io.BytesIO(ask(address, path).body))) for path in paths]
    assert [number_in(poster) for poster in posters] == [10, 10, 10, 10, 17]
    assert [poster.shape[:2] for poster in posters[-2:]] == [(33, 47), (100, 560)]


def test_only_clips_that_sidecars_name_inside_the_folders_are_given_out(tmp_path, sample):
    folder, secret = tmp_path / "run", b"not for the page"
    frames = record(folder, format="png")
    for file in (tmp_path / "outside.mp4", folder / "unnamed.mp4", folder / "notes.txt"):
        file.write_bytes(secret)
    for index, target in enumerate(
        ["notes.txt", "../outside.mp4", str(tmp_path / "outside.mp4"), ".."]
    ):
        copy(sample, folder, f"named{index}", path=target)
    (tmp_path / "00000000.png").write_bytes(secret)
    copy(sample, tmp_path / "other", "behind_a_link")
    (folder / "linked").symlink_to(tmp_path / "other")
    swapped = [copy(sample, folder, name) for name in "ab"] + [frames.path / "00000000.png"]
    with served(folder) as address:
        clips = clips_of(address)
        assert set(clips) == {"a.mp4", "b.mp4", frames.path.name}
        targets = [tmp_path / "outside.mp4", folder / "notes.txt", tmp_path / "00000000.png"]
        for file, target in zip(swapped, targets, strict=True):
            file.unlink()
            file.symlink_to(target)
        paths = [f"/clips/{clip['id']}{end}" for clip in clips.values() for end in ("", "/0.png")]
        paths += [f"/clips/{clips['a.mp4']['id']}{end}" for end in ("/poster", "?unfragmented=1")]
        assert {ask(address, path).status for path in paths} == {404}
        others = (
            "/clips/unnamed.mp4",
            "/unnamed.mp4",
            "/clips/..%2Foutside.mp4",
            "/clips/../notes.txt",
        )
        # Any other path may be a proxy's prefix, and gets the page.
        assert {ask(address, path).body for path in (*others, "/a.json")} == {
            ask(address, "/").body
        }
        assert ask(address, f"/clips/{clips[frames.path.name]['id']}/1.png").status == 200


def test_only_a_post_asks_for_a_clip(run_folder):
    with served(run_folder) as address:
        assert ask(address, "/record").status == 405
        assert not (run_folder / "RECORD").exists()
        assert ask(address, "/record", "POST", Host="localhost:9000").status == 204
        assert (run_folder / "RECORD").exists()


def test_a_page_gets_only_what_has_changed(run_folder, sample):
    with served(run_folder) as address:
        first = json.loads(ask(address, "/clips").body)
        ids = {clip["file"]: clip["id"] for clip in first["clips"]}
        (run_folder / "a.json").unlink()
        (run_folder / "b.mp4").unlink()
        copy(sample, run_folder / "later", "e")
        assert ask(address, f"/clips/{ids['b.mp4']}").status == 404
        for _ in range(200):
            later = json.loads(ask(address, f"/clips?since={first['version']}").body)
            if later["clips"] and len(later["removed"]) == 2:
                break
            time.sleep(0.05)
        assert [(clip["file"], clip["run"]) for clip in later["clips"]] == [
            ("later/e.mp4", "run/later")
        ]
        assert set(later["removed"]) == {ids["a.mp4"], ids["b.mp4"]}
        assert ["b.mp4 is missing" in problem for problem in later["problems"]] == [True]
        assert len(json.loads(ask(address, "/clips?since=another-server").body)["clips"]) == 3


def test_folders_of_one_name_are_told_apart_and_asked_one_at_a_time(tmp_path, sample):
    folders = [tmp_path / name / "videos" for name in ("one", "two")]
    copy(sample, folders[0], "a"), copy(sample, folders[1] / "inner", "b")
    with served(*folders, folders[0], folders[1] / "inner") as address:
        runs = [clip["run"] for clip in json.loads(ask(address, "/clips").body)["clips"]]
        assert runs == ["one/videos", "two/videos/inner"]
        assert ask(address, "/record?run=../..", "POST").status == 409
        assert ask(address, "/record?run=two/videos/inner", "POST").status == 204
    assert list(tmp_path.rglob("RECORD")) == [folders[1] / "inner" / "RECORD"]


def test_a_request_during_a_scan_still_reaches_each_run(tmp_path, sample, monkeypatch):
    copy(sample, tmp_path / "inner", "a")
    folders, reached = catalog.Catalog([tmp_path]), []
    folders.refresh()
    monkeypatch.setattr(catalog, "_is_settled", lambda *_: reached.extend(folders.request_clips()))
    folders.refresh()
    assert reached == [tmp_path, tmp_path / "inner"]


def test_a_taken_port_and_a_missing_extra_name_their_fix(cli, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in cli("serve", tmp_path, "--port", taken.getsockname()[1], fails=True)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install starlette uvicorn" in cli("serve", tmp_path, fails=True)


def test_export_replaces_its_own_page_and_no_other(cli, run_folder):
    assert cli("export", run_folder) == cli("export", run_folder) == f"{run_folder}/index.html\n"
    assert str(run_folder) not in (run_folder / "index.html").read_text()
    (run_folder / "index.html").write_text("my notes")
    assert "Move it away" in cli("export", run_folder, fails=True)
    assert (run_folder / "index.html").read_text() == "my notes"
