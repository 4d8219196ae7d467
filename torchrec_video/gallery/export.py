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
from typing import Any, NamedTuple
from urllib.parse import quote

from torchrec_video.gallery import UsageError, arrays, page, playable
from torchrec_video.gallery.catalog import Catalog, Entry
from torchrec_video.gallery.page_counts import PageCounts
from torchrec_video.stored.gltf import poses_of
from torchrec_video.stored.whole_files import draft_of

_MARK = '<meta name="generator" content="torchrec_video">'
_NUMBERS_FOLDER = "index_numbers"
_OUR_FILE = re.compile(r"[0-9a-f]{12}(-\d+|-poses|-scene)?\.(js|m4v|webm)")


class Choice(NamedTuple):
    """Says how a page's clips were chosen."""

    conditions: Sequence[str]
    left_out: int
    rates: list[dict[str, object]]  # of success, among all the clips
    folder: str  # the name that those rates' runs begin with


def choice_of(catalog: Catalog, chosen: Sequence[Entry], where: Sequence[str]) -> Choice | None:
    if not where:
        return None
    rates = PageCounts(catalog).read([]).rates
    return Choice(where, len(catalog.entries) - len(chosen), rates, catalog.names[0])


def export(
    catalog: Catalog, chosen: Sequence[Entry], choice: Choice | None = None
) -> tuple[Path, list[str]]:
    """Write the folder's `index.html`, unless that is a page of the user's own.

    Return it, and a message for each clip whose numbers are damaged.
    """
    file = catalog.roots[0] / "index.html"
    if file.exists() and _MARK.encode() not in file.read_bytes():
        raise UsageError(f"{file} is not a gallery, so it was not replaced. Move it away first.")
    # This page never learns that a clip has grown, so it must not wait for that.
    entries = [replace(entry, is_recording=False) for entry in chosen]
    files = _PagesFiles(file.with_name(_NUMBERS_FOLDER))
    rows = [_row(entry, files) for entry in entries]
    damaged: dict[str, None] = {}
    for stem, value in itertools.chain(*map(_numbers, entries), _files_for_3d(entries)):
        _write(files.add(f"{stem}.js"), f"document.currentScript.answer = {page.to_json(value)};")
        found = (x.get("problem", "") for x in [value, *value.get("arrays", ())])
        damaged |= dict.fromkeys(text for text in found if text.endswith(arrays.DAMAGED))
    files.remove_others()
    problems = list(catalog.skipped)
    figures = PageCounts(catalog).read(problems)
    setup = {
        "folders": catalog.names,
        "clips": rows,
        "counts": figures.counts,
        "rates": _moved(choice, catalog.names[0]) if choice else figures.rates,
        "choice": choice and {"conditions": choice.conditions, "leftOut": choice.left_out},
        "problems": [catalog.without_paths(problem) for problem in problems],
    }
    _write(file, page.render(setup))
    return file, list(damaged)


def _moved(choice: Choice, folder: str) -> list[dict[str, object]]:
    """Return the rates from before the choice, under the name of the folder that has the copies."""
    return [x | {"run": folder + str(x["run"]).removeprefix(choice.folder)} for x in choice.rates]


class _PagesFiles:
    """The folder beside the page. A page on file:// may run scripts, but may not read a `.npz`."""

    def __init__(self, folder: Path) -> None:
        if folder.is_symlink() or folder.is_file():
            raise UsageError(f"{folder} is where the clips' numbers go. Move it away first.")
        self._folder, self._names = folder, set[str]()

    def add(self, name: str) -> Path:
        self._folder.mkdir(exist_ok=True)
        self._names.add(name)
        return self._folder / name

    def remove_others(self) -> None:
        """Delete what an earlier export has left."""
        for old in self._folder.glob("*"):
            if old.name not in self._names and _OUR_FILE.fullmatch(old.name):
                old.unlink()
        with contextlib.suppress(OSError):  # unless it is empty
            self._folder.rmdir()


def _row(entry: Entry, files: _PagesFiles) -> dict[str, Any]:
    row = page.clip_row(entry) | {"url": f"./{quote(os.fsencode(entry.file))}"}
    path, is_rgb = entry.sidecar.path, playable.is_rgb(entry.sidecar.path)
    if not (is_rgb or playable.has_several_fragments(path)):
        return row
    # No ending that a trainer takes for a clip to upload.
    copy = files.add(f"{entry.id}-{entry.sidecar.status.st_mtime_ns}.{'webm' if is_rgb else 'm4v'}")
    try:
        if not copy.exists():
            with draft_of(copy) as draft:
                if is_rgb:
                    playable.write_lossless_webm(path, draft)
                else:
                    with path.open("rb") as source:
                        playable.write_unfragmented(source, draft)
    except (FileNotFoundError, IndexError, ValueError):  # the player says what is wrong with it
        return row
    return row | {"playedUrl": f"./{_NUMBERS_FOLDER}/{copy.name}"}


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
    with draft_of(file) as draft:
        draft.write_text(text, encoding="utf-8")
