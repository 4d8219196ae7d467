"""The gallery as one HTML page, and the clips as its script reads them."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import Catalog, Entry
from torchrec_video.sidecar import json_fields

# In this order, each uses only the ones before it. A page on file:// cannot import modules.
_SCRIPTS = "dom fields address library posters cards chart tracks pane player filters main"
_MARK = '<meta name="generator" content="torchrec_video">'
_LARGEST_EXACT_NUMBER = 2**53


def render(setup: dict[str, Any]) -> str:
    """`setup` reaches the script as data. The page's policy lets no other script run."""
    script = "\n".join(_static(f"{name}.js") for name in _SCRIPTS.split())
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = {
        "digest": digest,
        "style": _static("gallery.css"),
        "script": script,
        "setup": to_json(setup).replace("<", "\\u003c"),
    }
    return _static("index.html").format_map(parts)


def export(catalog: Catalog) -> Path:
    """Write the folder's `index.html`, unless that is a page of the user's own."""
    file = catalog.roots[0] / "index.html"
    if file.exists() and _MARK.encode() not in file.read_bytes():
        raise UsageError(f"{file} is not a gallery, so it was not replaced. Move it away first.")
    # This page never learns that a clip has grown, so it must not wait for that.
    entries = [replace(entry, is_recording=False) for entry in catalog.entries.values()]
    clips = [clip_row(entry) | {"url": f"./{quote(os.fsencode(entry.file))}"} for entry in entries]
    setup = {"folders": catalog.names, "clips": clips, "problems": catalog.problems}
    draft = file.with_name(f".index.{os.getpid()}.html")
    try:
        draft.write_text(render(setup), encoding="utf-8")
        return draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def clip_row(entry: Entry) -> dict[str, Any]:
    sidecar = entry.sidecar
    fields = json_fields(sidecar.clip)
    row = fields | {
        "path": None,
        "info": {name: _exact(value) for name, value in fields["info"].items()},
        "id": entry.id,
        "file": entry.file,
        "run": entry.run,
        "kind": next((k for k in ("mp4", "webm", "gif") if entry.file.endswith(f".{k}")), "png"),
        "size": entry.size,
        "outcome": entry.outcome,
        "created": sidecar.created_ns // 1000 / 1000,
        "rank": sidecar.rank,
        "worker": sidecar.worker,
    }
    return {name: value for name, value in row.items() if value is not None}


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _exact(value: Any) -> Any:
    """A 64-bit seed as text, because JavaScript would round it."""
    if isinstance(value, list):
        return list(map(_exact, value))
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT_NUMBER else value


def _static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")
