"""Start PostgreSQL, NATS and every service on loopback. Ctrl-C ends them and deletes their data."""

import asyncio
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

import asyncpg

from orderloom.db.embedded import throwaway_server

ROLES = {
    "orders": "web,dispatcher,processor,relay",
    "customers": "web,relay",
    "payments": "web,relay",
    "shipping_relay": "relay",
    "history": "web,projector",
}
NAMES = ["nats", "shipping", *ROLES]

GUIDE = """
export KEY={key} ORDERS={orders} CUSTOMERS={customers} PAYMENTS={payments} HISTORY={history}
api() {{ curl -s -H "Authorization: Bearer $KEY" -H 'Content-Type: application/json' "$@"; echo; }}

api -X PUT $CUSTOMERS/api/customers/ann -d '{{"name": "Ann"}}'
api -X PUT $ORDERS/api/orders/first -d '{{"customer_id": "ann", "total": "19.90"}}'
api $HISTORY/api/views/order_history/rows
sleep 2; api -X PUT $PAYMENTS/api/refunds/r1 -d '{{"order_id": "first", "amount": "5"}}'
sleep 1; api $HISTORY/api/views/customer_summary/rows

Paste the above in another terminal. The services' logs are in {folder}.
Here, type `stop NAME...` or `start NAME...`, of: {names}
Ready."""


class Services:
    def __init__(self, folder: Path, postgres: str, nats_server: str) -> None:
        self.folder = folder
        self.key = secrets.token_urlsafe(16)
        self._postgres = postgres
        self._nats_server = nats_server
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        with ExitStack() as stack:
            free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in NAMES]
            self._ports = dict(zip(NAMES, (each.getsockname()[1] for each in free), strict=True))
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in self._ports.items()}

    def database_url(self, name: str) -> str:
        return self._postgres.replace("/postgres?", f"/{name.removesuffix('_relay')}?")

    def execute(self, database: str, statement: str) -> None:
        async def execute() -> None:
            connection = await asyncpg.connect(self.database_url(database))
            await connection.execute(statement)
            await connection.close()

        asyncio.run(execute())

    def start(self, *names: str) -> None:
        for name in set(names) - self._processes.keys():
            with (self.folder / f"{name}.log").open("a") as log:
                self._processes[name] = subprocess.Popen(
                    self._command(name),
                    env=self._environment(name),
                    cwd=Path(__file__).parent,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        for name in names:
            self._wait_until_it_listens(name)

    def stop(self, *names: str) -> None:
        stopping = [self._processes.pop(name) for name in names if name in self._processes]
        for process in stopping:
            process.terminate()
        for process in stopping:
            process.wait()

    def _command(self, name: str) -> list[str]:
        port = str(self._ports[name])
        if name == "nats":
            return [
                self._nats_server,
                "-js",
                "-sd",
                str(self.folder),
                "-a",
                "127.0.0.1",
                "-p",
                port,
            ]
        if name == "shipping":
            return [sys.executable, "-m", "uvicorn", "shipping:api", "--port", port]
        return [sys.executable, "-m", "orderloom", "serve", "--only", ROLES[name], "--port", port]

    def _environment(self, name: str) -> dict[str, str]:
        outer = {
            key: value for key, value in os.environ.items() if not key.startswith("ORDERLOOM_")
        }
        return outer | {
            "ORDERLOOM_APP": f"{name}:app",
            "ORDERLOOM_SERVICE_NAME": name.removesuffix("_relay"),
            "ORDERLOOM_DATABASE_URL": self.database_url(name),
            "ORDERLOOM_BROKER_URL": f"nats://127.0.0.1:{self._ports['nats']}",
            "ORDERLOOM_API_KEY": self.key,
            "DATABASE_URL": self.database_url(name),
            "PAYMENTS_URL": f"{self.urls['payments']}/api/payments",
            "SHIPPING_URL": f"{self.urls['shipping']}/parcels",
        }

    def _wait_until_it_listens(self, name: str) -> None:
        while self._processes[name].poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._ports[name])):
                return
            time.sleep(0.05)
        sys.exit(f"{name} did not start:\n{(self.folder / f'{name}.log').read_text()}")


def set_up(services: Services) -> None:
    for name in ("orders", "customers", "payments", "shipping", "history"):
        services.execute("postgres", f"CREATE DATABASE {name}")
    services.start(*(name for name in NAMES if name != "shipping_relay"))
    # All that change data capture asks of the old service's database, beside wal_level.
    services.execute("shipping", "ALTER TABLE parcel REPLICA IDENTITY FULL")
    services.start("shipping_relay")


def take_commands(services: Services) -> None:
    actions = {"start": services.start, "stop": services.stop}
    for action, *names in filter(None, map(str.split, sys.stdin)):
        if action in actions and set(names) <= set(NAMES):
            actions[action](*names)
            print(f"Done: {action}", *names, flush=True)
        else:
            print("Type start or stop, and some of:", *NAMES, flush=True)
    signal.pause()


def main() -> None:
    nats_server = shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")
    if not nats_server:
        sys.exit("This example needs nats-server. On Debian: apt install nats-server")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="orderloom-services-") as folder,
        throwaway_server(settings=("wal_level=logical",)) as postgres,
    ):
        services = Services(Path(folder), postgres, nats_server)
        try:
            set_up(services)
            places = {"key": services.key, "folder": folder, "names": " ".join(NAMES)}
            print(GUIDE.format(**services.urls, **places), flush=True)
            take_commands(services)
        finally:
            services.stop(*NAMES)


if __name__ == "__main__":
    main()
