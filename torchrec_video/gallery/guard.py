"""Keeps the gallery from other sites, and from the machine's other users."""

from __future__ import annotations

import re
import secrets

from starlette.datastructures import MutableHeaders, QueryParams
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Torchrec-Video": "1",  # so that the page can tell our errors from a proxy's
}
_ROUTE_AT_THE_END = re.compile(
    r"/(record|live|three\.js|(clips|scenes)(/[0-9a-f]{12}(/[^/]+){0,2})?)$"
)


class TokenOnly:
    """ASGI middleware that needs the token in each address, as any site could use a cookie."""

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
