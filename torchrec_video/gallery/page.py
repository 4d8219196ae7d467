"""The gallery as one HTML page, and the clips as its script reads them."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
from importlib import resources
from typing import Any

from torchrec_video.gallery.catalog import Entry, drawing_advice
from torchrec_video.stored.sidecar import json_fields

# In this order, each uses only the ones before it. A page on file:// cannot import modules.
_SCRIPTS = (
    "uplot/uPlot.iife.min dom fields conditions runs rates address server library counted "
    "stretches groups lossless tracks scenes view3d trail track3d pane arrays csv heat legend zoom "
    "plot entries numbers player posters cards place chart cause_plot causes factor_views factors "
    "picked filters request live main"
)
_STYLES = "uplot/uPlot.min gallery charts factors player numbers"
_LARGEST_EXACT_NUMBER = 2**53


def render(setup: dict[str, Any]) -> str:
    """`setup` reaches the script as data. The page's policy lets no other script run."""
    licence = f"/* uPlot, which comes first:\n{_static('uplot/LICENSE')}*/"
    script = "\n".join([licence, *(_static(f"{name}.js") for name in _SCRIPTS.split())])
    # A served page fetches three.js once it needs it.
    has_three = any("scenes" in clip for clip in setup.get("clips", ()))
    # An exported page's script may add those that hold the clips' numbers.
    added = " 'strict-dynamic'" if "clips" in setup else ""
    parts = {
        "scripts": f"{_policy_for(script)} {_policy_for(three_js())}{added}",
        "three": f"<script>{three_js()}</script>" if has_three else "",
        "style": "\n".join(_static(f"{name}.css") for name in _STYLES.split()),
        "player": _static("player.html"),
        "script": script,
        "setup": to_json(setup).replace("<", "\\u003c"),
    }
    return _static("index.html").format_map(parts)


@functools.cache
def three_js() -> str:
    return f"/*\n{_static('three/LICENSE')}*/\n{_static('three/three.min.js')}"


def _policy_for(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def clip_row(entry: Entry) -> dict[str, Any]:
    sidecar = entry.sidecar
    fields = json_fields(sidecar.clip)
    row = fields | {
        "path": None,
        "info": {name: _exact(value) for name, value in fields["info"].items()},
        "seed": _exact(sidecar.clip.seed),
        "id": entry.id,
        "file": entry.file,
        "run": entry.run,
        "recorder": entry.recorder,
        "kind": next((k for k in ("mp4", "webm", "gif") if entry.file.endswith(f".{k}")), "png"),
        "size": entry.size,
        "outcome": entry.outcome,
        "created": sidecar.created_ns // 1000 / 1000,
        "rank": sidecar.rank,
        "worker": sidecar.worker,
        "baseTag": sidecar.base_tag,
        "episodeId": sidecar.episode_id,
        "counted": sidecar.counted and sidecar.counted._asdict(),
        "factors": sidecar.factors and {name: _exact(x) for name, x in sidecar.factors.items()},
        "hasNumbers": sidecar.data is not None or None,
        "scenes": [scene.id for scene in entry.scenes] or None,
        "requested": sidecar.requested or None,
    }
    if sidecar.is_undrawn:
        row |= {"undrawn": True, "howToDraw": _how_to_draw(entry)}
    return {name: value for name, value in row.items() if value is not None}


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _how_to_draw(entry: Entry) -> str:
    """It holds wherever the folder is moved, and tells nothing of this machine."""
    advice = drawing_advice(".", entry.has_model)
    ending = " there." if entry.has_model else "."  # a full stop must not follow the command's dot
    return f"To draw, go to the folder `{entry.run}` and {advice}{ending}"


def _exact(value: Any) -> Any:
    """A 64-bit seed as text, because JavaScript would round it."""
    if isinstance(value, list):
        return list(map(_exact, value))
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT_NUMBER else value


def _static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")
