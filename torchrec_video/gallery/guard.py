"""Keeps other sites away from the gallery, although the user's browser can reach it."""

from __future__ import annotations

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# With any port, because a tunnel may have another one at its near end.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.I)
_HEADERS = {
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Torchrec-Video": "1",  # so that the page can tell our errors from a proxy's
}
_NO_EMBEDDING = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_ROUTE_AT_THE_END = re.compile(
    r"/(record|live|three\.js|(clips|scenes)(/[0-9a-f]{12}(/[^/]+){0,2})?)$"
)


class OwnPageOnly:
    """ASGI middleware for loopback, where there is no token."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(scope) if scope["type"] == "http" else None
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app(scope, receive, _adding(_HEADERS | _NO_EMBEDDING, send))


class TokenOnly:
    """ASGI middleware for `--host`. The token is never a cookie, which any site could use."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = QueryParams(scope["query_string"]).get("token", "").encode(errors="replace")
        app = self._app
        if not secrets.compare_digest(given, self._token):
            app = PlainTextResponse("Open the link that `serve` printed, with its ?token=.", 403)
        # Some proxies pass their own prefix on.
        route = _ROUTE_AT_THE_END.search(scope["path"])
        scope = {**scope, "path": route[0] if route else "/"}
        await app(scope, receive, _adding(_HEADERS, send))


def _adding(headers: dict[str, str], send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(headers)
        await send(message)

    return send_with_headers


def _refusal(scope: Scope) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _LOOPBACK.fullmatch(host):  # such as a site whose name now leads to 127.0.0.1
        return "The gallery answers only to localhost. Use ssh -L, or serve --host."
    follows_link = (scope["method"], scope["path"], headers.get("sec-fetch-dest")) == (
        "GET",
        "/",
        "document",
    )
    is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if headers.get("origin", f"http://{host}") != f"http://{host}" or (
        is_foreign and not follows_link
    ):
        return "The gallery answers only to its own page."
    return None
