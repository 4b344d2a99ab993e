"""The server's port."""

import os
import socket

from orderloom.errors import Misconfigured


def listen(host: str, port: int) -> socket.socket:
    """Take the port first, so that a clash is reported before anything else has started."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise Misconfigured(
            f"Cannot listen on {host} port {port}: {cause}. Choose another --port or --host."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
