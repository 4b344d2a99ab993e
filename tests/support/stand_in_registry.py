"""A stand-in for a schema registry, which can be away, want a login, and serve descriptors."""

import json
import ssl
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class StandInRegistry:
    def __init__(self):
        self.url = self.login = None
        self.status = 200
        self.requests = 0
        self._schemas = {}

    def add(self, schema, kind="AVRO", subject=None, references=()):
        """Returns what its messages start with. `references` are subjects, and names too."""
        number = len(self._schemas) + 1
        found = {
            "id": number,
            "subject": subject or str(number),
            "version": 1,
            "schemaType": kind,
            "schema": schema if isinstance(schema, str) else json.dumps(schema),
            "references": [{"name": each, "subject": each, "version": 1} for each in references],
        }
        self._schemas[f"/schemas/ids/{number}"] = found
        self._schemas[f"/subjects/{found['subject']}/versions/1"] = found
        return b"\0" + number.to_bytes(4)

    def answer(self, path, authorization):
        self.requests += 1
        if self.login and authorization != f"Basic {b64encode(self.login.encode()).decode()}":
            return 401, {"error_code": 401}
        if self.status != 200:
            return self.status, {"error_code": self.status}
        return (200, self._schemas[path]) if path in self._schemas else (404, {"error_code": 40403})


@contextmanager
def stand_in_registry(certificate=None):
    registry = StandInRegistry()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            status, body = registry.answer(path, self.headers["Authorization"])
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        registry.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield registry
        finally:
            server.shutdown()
