"""A stand-in for a network between the workers and PostgreSQL."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from urllib.parse import parse_qs, urlsplit

_SOCKET = ".s.PGSQL.5432"


@contextmanager
def delayed(url: str, seconds: float) -> Iterator[str]:
    """Another URL of an embedded database, by which every round trip takes that much longer.

    It uses threads, because an event loop's timers are only good to a millisecond.
    """
    (server_folder,) = parse_qs(urlsplit(url).query)["host"]

    class Link(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.socket(socket.AF_UNIX) as server:
                server.connect(f"{server_folder}/{_SOCKET}")
                answers = threading.Thread(target=_forward, args=(server, self.request, 0))
                answers.start()
                _forward(self.request, server, seconds)
                answers.join()

    with (
        TemporaryDirectory(dir="/tmp") as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/{_SOCKET}", Link) as proxy,
    ):
        proxy.socket.listen(128)
        threading.Thread(target=proxy.serve_forever, args=(0.05,)).start()
        try:
            yield f"{url.partition('?')[0]}?host={folder}&port=5432"
        finally:
            proxy.shutdown()


def _forward(source: socket.socket, destination: socket.socket, delay: float) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            if delay:
                time.sleep(delay)
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)
