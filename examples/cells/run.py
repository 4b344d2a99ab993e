"""Start two cells, their view and nginx on loopback. Ctrl-C ends them and deletes their data."""

import argparse
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from orderloom.db.embedded import binaries, throwaway_server

HERE = Path(__file__).parent
CELLS = ["a", "b"]

GUIDE = """
export KEY={key} API={url}/api
api() {{ curl -s -H "Authorization: Bearer $KEY" -H 'Content-Type: application/json' "$@"; echo; }}

api $API/orders -H 'X-Tenant: north' -d '{{"tenant": "north", "total": "19.90"}}'
api $API/orders -H 'X-Tenant: south' -d '{{"tenant": "south", "total": "5"}}'
api $API/views/all_orders/rows

Paste the above in another terminal. The logs are in {folder}.
Here, type `backup`, `kill` or `restore`, and a cell: a or b.
Ready."""


class Deployment:
    def __init__(self, folder: Path, kafka: str, nginx: str) -> None:
        self.folder = folder
        self.key = secrets.token_urlsafe(16)
        self._kafka = kafka
        self._nginx = nginx
        # Each run has new databases, and so needs a new log.
        self._topic = f"orderloom-cells-{secrets.token_hex(4)}"
        self._servers: dict[str, ExitStack] = {}
        self._databases: dict[str, str] = {}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        with ExitStack() as stack:
            self.ports = {
                name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for name in [*CELLS, "overview", "nginx"]
            }

    def start(self) -> None:
        for name in [*CELLS, "overview"]:
            self._start_database(name)
            self._serve(name)
        config = (HERE / "nginx.conf").read_text()
        for name, port in self.ports.items():
            config = config.replace(f"@{name}@", str(port))
        (self.folder / "nginx.conf").write_text(config)
        self._run("nginx", [self._nginx, "-p", str(self.folder), "-c", "nginx.conf"], {})
        for name in self.ports:
            self._wait_until_it_listens(name)
        for cell in CELLS:
            self.backup(cell)

    def stop(self) -> None:
        for name in list(self._processes):
            self._end(name)
        for server in self._servers.values():
            server.close()

    def backup(self, cell: str) -> None:
        if cell in self._servers:
            self._postgres("pg_dump", cell, "--format=custom", "-f", f"{self.folder}/{cell}.dump")

    def kill(self, cell: str) -> None:
        """The database goes with all its files. The cell's processes run on without it."""
        if server := self._servers.pop(cell, None):
            server.close()

    def restore(self, cell: str) -> None:
        """Into a new server, from the last backup. The orders since then are lost."""
        self.kill(cell)
        self._end(cell)
        self._start_database(cell)
        self._postgres("pg_restore", cell, f"{self.folder}/{cell}.dump")
        self._serve(cell)
        self._wait_until_it_listens(cell)

    def _start_database(self, name: str) -> None:
        self._servers[name] = ExitStack()
        self._databases[name] = self._servers[name].enter_context(throwaway_server())

    def _postgres(self, program: str, cell: str, *arguments: str) -> None:
        path = next(binaries.installed()).folder / program
        subprocess.run([path, "-d", self._databases[cell], *arguments], check=True)

    def _serve(self, name: str) -> None:
        app, roles = "overview", "web,projector"
        if name in CELLS:
            app, roles = "cell", "web,dispatcher,processor,relay"
        settings = {
            "ORDERLOOM_APP": f"{app}:app",
            "ORDERLOOM_SERVICE_NAME": f"{app}-{name}",
            "ORDERLOOM_DATABASE_URL": self._databases[name],
            "ORDERLOOM_BROKER_URL": self._kafka,
            "ORDERLOOM_BROKER_STREAM": self._topic,
            "ORDERLOOM_BROKER_REPLICAS": "1",
            "ORDERLOOM_API_KEY": self.key,
        }
        flags = ["--only", roles, "--port", str(self.ports[name])]
        self._run(name, [sys.executable, "-m", "orderloom", "serve", *flags], settings)

    def _run(self, name: str, command: list[str], settings: dict[str, str]) -> None:
        outer = {key: it for key, it in os.environ.items() if not key.startswith("ORDERLOOM_")}
        with (self.folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                command,
                env=outer | settings,
                cwd=HERE,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _end(self, name: str) -> None:
        process = self._processes.pop(name)
        process.terminate()
        process.wait()

    def _wait_until_it_listens(self, name: str) -> None:
        while self._processes[name].poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.ports[name])):
                return
            time.sleep(0.05)
        sys.exit(f"{name} did not start:\n{(self.folder / f'{name}.log').read_text()}")


def take_commands(deployment: Deployment) -> None:
    actions = {"backup": deployment.backup, "kill": deployment.kill, "restore": deployment.restore}
    for line in sys.stdin:
        match line.split():
            case action, cell if action in actions and cell in CELLS:
                actions[action](cell)
                print("Done:", action, cell, flush=True)
            case _:
                print("Type backup, kill or restore, and a or b.", flush=True)
    signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kafka", help="a cluster to make two topics on, as kafka://host:9092")
    kafka = parser.parse_args().kafka
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not nginx:
        sys.exit("This example needs nginx. On Debian: apt install nginx-light")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="orderloom-") as folder:
        deployment = Deployment(Path(folder), kafka, nginx)
        try:
            deployment.start()
            url = f"http://127.0.0.1:{deployment.ports['nginx']}"
            print(GUIDE.format(key=deployment.key, url=url, folder=folder), flush=True)
            take_commands(deployment)
        finally:
            deployment.stop()


if __name__ == "__main__":
    main()
