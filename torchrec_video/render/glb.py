"""Building a binary glTF 2.0 file."""

from __future__ import annotations

import hashlib
import json
import struct
from typing import Any

import numpy as np

Item = dict[str, Any]  # an object of glTF's JSON
POINTS, INDICES = 34962, 34963  # what a buffer view is for
_COMPONENTS = {"float32": 5126, "uint16": 5123, "uint32": 5125}
_TYPES = {(): "SCALAR", (2,): "VEC2", (3,): "VEC3", (4,): "VEC4"}


class Glb:
    """Collects a file's objects and arrays. Equal arrays are stored once.

    Attributes:
        json: All of the file but its arrays.
    """

    def __init__(self) -> None:
        self.json: Item = {"asset": {"version": "2.0", "generator": "torchrec_video"}}
        self._binary = bytearray()
        self._accessors: dict[tuple[object, ...], int] = {}

    def add(self, kind: str, item: Item) -> int:
        """Append an object to a list such as `"nodes"`, and return its index."""
        self.json.setdefault(kind, []).append(item)
        return len(self.json[kind]) - 1

    def add_node(self, parent: int, node: Item) -> int:
        index = self.add("nodes", node)
        self.json["nodes"][parent].setdefault("children", []).append(index)
        return index

    def add_bytes(self, data: bytes, target: int | None = None) -> int:
        """Return the index of a new buffer view."""
        view = {"buffer": 0, "byteOffset": len(self._binary), "byteLength": len(data)}
        self._binary += data + bytes(-len(data) % 4)
        if target:
            view["target"] = target
        return self.add("bufferViews", view)

    def add_array(
        self, array: np.ndarray, target: int | None = None, has_bounds: bool = False
    ) -> int:
        """Return the index of an accessor for rows of floats, or for whole numbers from 0."""
        if array.dtype.kind == "f":
            array = array.astype("<f4")
        else:
            array = array.astype("<u2" if array.max() < 2**16 - 1 else "<u4")
        data = array.tobytes()
        key = hashlib.sha1(data).digest(), array.shape, array.dtype.name, target, has_bounds
        if key not in self._accessors:
            accessor = {
                "bufferView": self.add_bytes(data, target),
                "componentType": _COMPONENTS[array.dtype.name],
                "count": len(array),
                "type": _TYPES[array.shape[1:]],
            }
            if has_bounds:
                rows = array.reshape(len(array), -1)
                accessor |= {"min": rows.min(0).tolist(), "max": rows.max(0).tolist()}
            self._accessors[key] = self.add("accessors", accessor)
        return self._accessors[key]

    def to_bytes(self) -> bytes:
        buffers = {"buffers": [{"byteLength": len(self._binary)}]} if self._binary else {}
        text = json.dumps(self.json | buffers, separators=(",", ":"), allow_nan=False).encode()
        chunks = [(text + b" " * (-len(text) % 4), b"JSON"), (bytes(self._binary), b"BIN\0")]
        body = b"".join(struct.pack("<I4s", len(x), kind) + x for x, kind in chunks if x)
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body
