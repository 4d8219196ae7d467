"""The gallery's routes. An address holds a clip's id, never a path."""

from __future__ import annotations

import functools
import io
import os
import stat
from pathlib import Path

import anyio
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from torchrec_video.gallery import UsageError, arrays, page
from torchrec_video.gallery.catalog import MEDIA_TYPES, Catalog, Entry
from torchrec_video.gallery.changes import Changes
from torchrec_video.gallery.footage import pictures
from torchrec_video.gallery.guard import TokenOnly
from torchrec_video.gallery.live import Live
from torchrec_video.gallery.playable import UnfragmentedCopies, is_rgb
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.decode import frame_name
from torchrec_video.stored.gltf import is_whole, poses_of

_POSTER_SIZE = 560, 420
_SMALL_TILE = 128
_REMEMBERED_POSTERS = 1000
_GIF_POSTER_FRAMES = 100  # a GIF cannot seek, so its poster is one of the first
_FRESH = {"Cache-Control": "no-store"}
_LASTING = {"Cache-Control": "private, max-age=86400"}
_GLTF = "model/gltf-binary"
_GONE = "This clip is not here. Keep may have deleted it."
_LINK = (
    "The {} file is a link that leads out of the served folder, or to another kind of file. "
    "The gallery follows no such link: copy the file here, or use export."
)
_MAX_RANGE_CHARACTERS = 100


def make_app(catalog: Catalog, live: Live, token: str) -> Starlette:
    changes = Changes(catalog)
    changes.since(None)  # so that an address from an earlier start works at once
    decoders = anyio.CapacityLimiter(2)  # the other cores belong to the training
    copies = UnfragmentedCopies()
    poster_of = functools.lru_cache(_REMEMBERED_POSTERS)(_poster)

    def find(request: Request) -> Entry:
        if entry := catalog.entries.get(request.path_params["id"]):
            return entry
        raise HTTPException(404, _GONE)

    def index(request: Request) -> Response:
        return HTMLResponse(page.render({"folders": catalog.names}))

    def clips(request: Request) -> Response:
        return _json(changes.since(request.query_params.get("since")))

    def file(request: Request) -> Response:
        entry = find(request)
        path, size = entry.sidecar.path, request.query_params.get("size", "")
        if path.suffix not in MEDIA_TYPES:
            raise HTTPException(404, "This clip is a folder of frames.")
        limit = int(size) if size.isdecimal() and len(size) < 20 else None
        if "unfragmented" in request.query_params:
            own = _inside(entry.root, path)
            if (copy := copies.of(entry.id, own, min(limit or entry.size, entry.size))) != own:
                return _PinnedFile(copy.parent.resolve(), copy, MEDIA_TYPES[".mp4"], None)
        return _PinnedFile(entry.root, path, MEDIA_TYPES[path.suffix], limit, entry.sidecar.writing)

    def frame(request: Request) -> Response:
        entry = find(request)
        path = entry.sidecar.path / frame_name(request.path_params["index"])
        return _PinnedFile(entry.root, path, "image/png", None, entry.sidecar.writing)

    async def poster(request: Request) -> Response:
        entry = find(request)
        path, index = entry.sidecar.path, _poster_frame(entry)
        async with decoders:
            if await request.is_disconnected():  # its card has scrolled away
                return Response(status_code=204)
            _inside(entry.root, path / frame_name(index) if path.is_dir() else path)
            try:
                picture, media_type = await anyio.to_thread.run_sync(
                    poster_of, entry.sidecar.clip, index, entry.id
                )
            except UsageError as error:
                raise HTTPException(404, str(error)) from error
        return Response(picture, 200, _LASTING, media_type)

    def numbers(request: Request) -> Response:
        entry = find(request)
        if entry.sidecar.data is None:
            raise HTTPException(404, "This clip has no numbers.")
        file = _inside(entry.root, entry.sidecar.data)
        try:
            if "number" in request.path_params:
                values = arrays.read(file, request.path_params["number"])
                return Response(values, 200, _FRESH, "application/octet-stream")
            return _json(arrays.describe_clip(entry.sidecar, file))
        except UsageError as error:
            raise HTTPException(422, str(error)) from error

    def poses(request: Request) -> Response:
        entry = find(request)
        if not (entry.scenes and entry.sidecar.data):
            raise HTTPException(404, "This clip has no poses.")
        return _PinnedFile(entry.root, poses_of(entry.sidecar.data), _GLTF, None)

    def scene(request: Request) -> Response:
        id = request.path_params["id"]
        if (found := catalog.scenes.get(id) or live.scenes.get(id)) is None:
            raise HTTPException(404, _GONE)
        response = _PinnedFile(found.root, found.path, _GLTF, None)
        if is_whole(Path(response.path)):  # or a browser would keep it after `draw` has mended it
            response.headers.update(_LASTING)
        return response

    def three(request: Request) -> Response:
        return PlainTextResponse(page.three_js(), 200, _LASTING)

    def look_live(request: Request) -> Response:
        try:
            return _json(live.look(*map(request.query_params.get, ("run", "source", "version"))))
        except UsageError as error:
            return PlainTextResponse(str(error), 409)

    def colours(request: Request) -> Response:
        entry = find(request)
        return _json({"isRgb": is_rgb(_inside(entry.root, entry.sidecar.path))})

    def current_id(request: Request) -> Response:
        entry = catalog.find_again(request.path_params["id"]) or find(request)
        return PlainTextResponse(entry.id, 200, _FRESH)

    def record(request: Request) -> Response:
        try:
            catalog.request_clips(request.query_params.get("run"))
        except UsageError as error:
            return PlainTextResponse(str(error), 409)
        return Response(status_code=204)

    compressed = [Middleware(GZipMiddleware, compresslevel=1)]
    routes = [
        Route("/", index, middleware=compressed),
        Route("/clips", clips, middleware=compressed),
        Route("/clips/{id}", file),
        Route("/clips/{id}/poster", poster),
        Route("/clips/{id}/numbers", numbers, middleware=compressed),
        Route("/clips/{id}/numbers/{number:int}", numbers),
        Route("/clips/{id}/colours", colours),
        Route("/clips/{id}/current", current_id),
        Route("/clips/{id}/{index:int}.png", frame),
        Route("/clips/{id}/poses", poses, middleware=compressed),
        Route("/scenes/{id}", scene),
        Route("/three.js", three, middleware=compressed),
        Route("/live", look_live, methods=["POST"], middleware=compressed),
        Route("/record", record, methods=["POST"]),
    ]
    return Starlette(routes=routes, middleware=[Middleware(TokenOnly, token)])


def _json(value: object) -> Response:
    return Response(page.to_json(value), 200, _FRESH, "application/json")


class _PinnedFile(FileResponse):
    """A file's first `limit` bytes. A player needs one length, also of a file that is growing."""

    def __init__(
        self, root: Path, path: Path, media_type: str, limit: int | None, may_grow: bool = False
    ) -> None:
        path = _inside(root, path)
        try:
            status = list(path.stat())
        except OSError as error:
            raise HTTPException(404, _GONE) from error
        size = status[stat.ST_SIZE]
        self._left = status[stat.ST_SIZE] = size if limit is None else min(size, limit)
        if may_grow or limit is not None:
            status[stat.ST_MTIME] = 0  # or the ETag would change from one range to the next
        headers = {"Cache-Control": "private, no-cache"}
        super().__init__(path, 200, headers, media_type, stat_result=os.stat_result(status))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Before 0.49.1, Starlette takes quadratic time for a long header. Players send one range.
        if len(Headers(scope=scope).get("range", "")) > _MAX_RANGE_CHARACTERS:
            raise HTTPException(416, "Ask for one range of bytes at a time.")
        start: Message | None = None
        is_whole = False

        async def send_within_limit(message: Message) -> None:
            nonlocal start, is_whole
            if message["type"] == "http.response.start":
                # It waits for the body, because an older Starlette has yet to open the file.
                start, is_whole = message, message["status"] == 200
                return
            if start:
                await send(start)
                start = None
            if is_whole:  # Starlette reads to the end of the file, unless a range was asked for
                message["body"] = message["body"][: self._left]
                self._left -= len(message["body"])
            await send(message)

        try:
            await super().__call__(scope, receive, send_within_limit)
        except (FileNotFoundError, RuntimeError) as error:  # by Starlette's version
            if os.path.isfile(self.path):
                raise
            raise HTTPException(404, _GONE) from error  # deleted or renamed since it was found


def _inside(root: Path, path: Path) -> Path:
    """Checked for each request, since a link can replace a file at any time."""
    real = Path(os.path.realpath(path))
    if not os.path.isfile(real):
        raise HTTPException(404, _GONE)
    if not (real.is_relative_to(root) and real.suffix == path.suffix):
        raise HTTPException(404, _LINK.format(path.suffix))
    return real


def _poster_frame(entry: Entry) -> int:
    clip = entry.sidecar.clip
    if entry.sidecar.writing:
        return 0
    index = clip.num_frames // 2 if clip.event_frame is None else clip.event_frame
    last = _GIF_POSTER_FRAMES if entry.file.endswith(".gif") else index
    return max(0, min(index, last, clip.num_frames - 1))


def _poster(clip: Clip, index: int, id: str) -> tuple[bytes, str]:
    """`id` is for the cache: a later clip may have the same name and fields."""
    (picture,) = pictures(clip, [index])
    picture.thumbnail(_POSTER_SIZE)
    # A small tile is shown enlarged, and so would be JPEG's ripples.
    data, format = io.BytesIO(), "png" if max(picture.size) <= _SMALL_TILE else "jpeg"
    picture.save(data, format, quality=88, subsampling=0)
    return data.getvalue(), f"image/{format}"
