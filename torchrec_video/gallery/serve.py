"""`serve`: the gallery on a loopback port."""

from __future__ import annotations

import getpass
import logging
import os
import shlex
import socket

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import Catalog

DEFAULT_PORT = 8642


def serve(catalog: Catalog, port: int | None) -> None:
    try:
        import uvicorn

        from torchrec_video.gallery.app import make_app
    except ImportError as error:
        raise UsageError(
            f"The gallery needs Starlette and uvicorn ({error}). Run `pip install starlette "
            "uvicorn`, or use `export`, which needs neither."
        ) from error
    with _listen(port) as listener:
        app = make_app(catalog)
        port = listener.getsockname()[1]
        count = len(catalog.entries)
        print(
            f"Serving {count:,} clip{'s' * (count != 1)} at http://127.0.0.1:{port}/\n"
            "From another machine, run this there and open the same address:\n"
            f"  ssh -N -L {port}:127.0.0.1:{port} {shlex.quote(_ssh_target())}\n"
            "Ctrl+C stops it.",
            flush=True,
        )
        # A paused video holds its connection open. Stopping drops it at once, and says nothing.
        config = uvicorn.Config(
            app, ws="none", lifespan="off", log_level="error", timeout_graceful_shutdown=0
        )
        server = uvicorn.Server(config)
        logging.getLogger("uvicorn.error").addFilter(lambda record: not server.should_exit)
        server.run([listener])


def _listen(port: int | None) -> socket.socket:
    for candidate in range(DEFAULT_PORT, DEFAULT_PORT + 50) if port is None else [port]:
        try:
            return socket.create_server(("127.0.0.1", candidate))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise UsageError(f"Cannot listen on port {candidate}: {reason}. Choose another with --port.")


def _ssh_target() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a container's user may have no name
        return socket.gethostname()
