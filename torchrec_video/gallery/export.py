"""`export`: the gallery as files that a browser opens with no server."""

from __future__ import annotations

import base64
import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torchrec_video.gallery import UsageError, arrays, page
from torchrec_video.gallery.catalog import Catalog, Entry
from torchrec_video.gallery.lossless import is_rgb
from torchrec_video.gallery.page_counts import PageCounts
from torchrec_video.stored.gltf import poses_of

_MARK = '<meta name="generator" content="torchrec_video">'
_NUMBERS_FOLDER = "index_numbers"
_OUR_SCRIPT = re.compile(r"[0-9a-f]{12}(-\d+|-poses|-scene)?\.js")


def export(catalog: Catalog, chosen: Sequence[Entry], are_chosen: bool = False) -> Path:
    """Write the folder's `index.html`, unless that is a page of the user's own.

    With `are_chosen`, the page's success rate is of these clips alone, and says so.
    """
    file = catalog.roots[0] / "index.html"
    if file.exists() and _MARK.encode() not in file.read_bytes():
        raise UsageError(f"{file} is not a gallery, so it was not replaced. Move it away first.")
    # This page never learns that a clip has grown, so it must not wait for that.
    entries = [replace(entry, is_recording=False) for entry in chosen]
    _write_numbers(file.with_name(_NUMBERS_FOLDER), entries)
    problems = list(catalog.skipped)
    figures = PageCounts(catalog).read(problems)
    setup = {
        "folders": catalog.names,
        "clips": [_row(entry) for entry in entries],
        "counts": figures.counts,
        "rates": figures.rates,
        "areChosen": are_chosen,
        "problems": [catalog.without_paths(problem) for problem in problems],
    }
    _write(file, page.render(setup))
    return file


def _row(entry: Entry) -> dict[str, Any]:
    row = page.clip_row(entry) | {"url": f"./{quote(os.fsencode(entry.file))}"}
    return row | {"isRgb": True} if is_rgb(entry.sidecar.path) else row


def _write_numbers(folder: Path, entries: list[Entry]) -> None:
    """A page on file:// may run scripts from the disk, but may not read a `.npz`."""
    if folder.is_symlink() or folder.is_file():
        raise UsageError(f"{folder} is where the clips' numbers go. Move it away first.")
    written = set()
    for stem, value in itertools.chain(*map(_numbers, entries), _files_for_3d(entries)):
        folder.mkdir(exist_ok=True)
        _write(folder / f"{stem}.js", f"document.currentScript.answer = {page.to_json(value)};")
        written.add(f"{stem}.js")
    for old in folder.glob("*.js"):
        if old.name not in written and _OUR_SCRIPT.fullmatch(old.name):
            old.unlink()
    with contextlib.suppress(OSError):  # unless it is empty
        folder.rmdir()


def _numbers(entry: Entry) -> Iterator[tuple[str, dict[str, Any]]]:
    if (file := entry.sidecar.data) is None:
        return
    try:
        described = arrays.describe_clip(entry.sidecar, file)
    except UsageError as error:
        yield entry.id, {"problem": str(error)}
        return
    for array in described["arrays"]:
        if "bytes" not in array and "problem" not in array:
            try:
                values = base64.b64encode(arrays.read(file, array["number"])).decode()
                yield f"{entry.id}-{array['number']}", {"bytes": values}
            except UsageError as error:
                array["problem"] = str(error)
    yield entry.id, described


def _files_for_3d(entries: list[Entry]) -> Iterator[tuple[str, dict[str, Any]]]:
    files = {f"{scene.id}-scene": scene.path for entry in entries for scene in entry.scenes}
    for entry in entries:
        if entry.scenes and entry.sidecar.data:
            files[f"{entry.id}-poses"] = poses_of(entry.sidecar.data)
    for stem, file in files.items():
        with contextlib.suppress(OSError):  # the page says that it is missing
            yield stem, {"bytes": base64.b64encode(file.read_bytes()).decode()}


def _write(file: Path, text: str) -> None:
    draft = file.with_name(f".{file.stem}.{os.getpid()}{file.suffix}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
