"""`serve`: the gallery on a port, and how to reach it."""

from __future__ import annotations

import errno
import getpass
import ipaddress
import logging
import os
import secrets
import shlex
import signal
import socket
from typing import TYPE_CHECKING

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import Catalog

if TYPE_CHECKING:
    import uvicorn

DEFAULT_PORT = 8642


def serve(catalog: Catalog, port: int | None, host: str | None = None) -> None:
    try:
        import uvicorn

        from torchrec_video.gallery.app import make_app
        from torchrec_video.gallery.live import Live
    except ImportError as error:
        raise UsageError(
            f"The gallery needs Starlette and uvicorn ({error}). Run `pip install starlette "
            "uvicorn`, or use `export`, which needs neither."
        ) from error
    token = secrets.token_urlsafe(24)
    with _listen(host or "127.0.0.1", port) as listener:
        app = make_app(catalog, live := Live(catalog), token)
        address, bound = listener.getsockname()[:2]
        print(greeting(len(catalog.entries), address, bound, token), flush=True)
        # A paused video holds its connection open. Stopping drops it at once, and says nothing.
        config = uvicorn.Config(
            app, ws="none", lifespan="off", log_level="error", timeout_graceful_shutdown=0
        )
        server = uvicorn.Server(config)
        logging.getLogger("uvicorn.error").addFilter(lambda record: not server.should_exit)
        _stop_at_signals(server)
        try:
            server.run([listener])
        finally:
            live.stop()


def _stop_at_signals(server: uvicorn.Server) -> None:
    """End in order at a kill or a lost terminal, so that Live's files and any copies go."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:  # and not under `nohup`
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))


def greeting(count: int, address: str, port: int, token: str) -> str:
    """The link, and the ssh line that leads to it from another machine."""
    listening = ipaddress.ip_address(address)
    if listening.is_unspecified:
        address = "127.0.0.1" if listening.version == 4 else "::1"
    own = f"[{address}]" if listening.version == 6 else address
    query, node = f"?token={token}", socket.gethostname()
    link = f"http://{own}:{port}/{query}"
    near = f"http://127.0.0.1:{port}/{query}"
    if (login := _login_node(node)) is None:
        ssh = ["-L", f"{port}:{own}:{port}", _account(node)]
    elif listening.is_loopback:
        ssh = ["-J", _account(login), "-L", f"{port}:{own}:{port}", _account(node)]
    else:  # many clusters allow no ssh to a compute node
        ssh = ["-L", f"{port}:{node if listening.is_unspecified else own}:{port}", _account(login)]
    lines = [
        f"Serving {count:,} clip{'s' * (count != 1)} at {link}",
        "From another machine, run this there and open "
        + ("the same address:" if near == link else f"{near} :"),
        f"  ssh -N {shlex.join(ssh)}",
        f"Through a proxy or by another name, end the address with {query}",
    ]
    return "\n".join([*lines, "Ctrl+C stops it."])


def _listen(host: str, port: int | None) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise _bad_host(host) from error
    family, *_, place = min(found, key=lambda choice: choice[0])  # IPv4 where a name has both
    for candidate in range(DEFAULT_PORT, DEFAULT_PORT + 50) if port is None else [port]:
        try:
            return socket.create_server((place[0], candidate, *place[2:]), family=family)
        except OSError as error:
            if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                raise _bad_host(host) from error
            reason = os.strerror(error.errno or 0)
    raise UsageError(f"Cannot listen on port {candidate}: {reason}. Choose another with --port.")


def _bad_host(host: str) -> UsageError:
    return UsageError(f"{host} is no address of this machine. Try --host 0.0.0.0 for all of them.")


def _login_node(node: str) -> str | None:
    """Under Slurm, where the job was submitted, unless that is this machine."""
    login = os.environ.get("SLURM_SUBMIT_HOST")
    return login if login and login.split(".")[0] != node.split(".")[0] else None


def _account(machine: str) -> str:
    try:
        return f"{getpass.getuser()}@{machine}"
    except (KeyError, OSError):  # a container's user may have no name
        return machine
