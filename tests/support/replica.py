"""A primary and a real streaming replica, with one address in front of them."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from orderloom.db.embedded import binaries, embedded_server
from tests.support.crashing import postgres_down, postmaster_of
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@dataclass
class Server:
    folder: Path
    url: str

    async def ask(self, statement):
        connection = await asyncpg.connect(self.url)
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    async def until(self, condition):
        async def holds():
            with suppress(OSError, asyncpg.PostgresError):
                return await self.ask(f"SELECT {condition}")

        await eventually(holds, timeout=60)


class Replicated:
    """Give `url` to the processes. It leads through `address`, a `Proxy`, to the primary.

    Replication is asynchronous. `replication.black_hole()` makes the replica fall behind.
    """

    def __init__(self, stack, start, primary, address, replication):
        self._stack = stack
        self._start = start
        self.primary, self.replica = primary, None
        self.address, self.replication = address, replication
        self.url = address.url

    async def caught_up(self):
        written = await self.primary.ask("SELECT pg_current_wal_flush_lsn()::text")
        await self.replica.until(f"pg_last_wal_replay_lsn() >= '{written}'")

    async def switch_over(self, *, stale_for=0):
        """Swap the two servers' roles and lose nothing. It can be done again and again.

        For `stale_for` seconds the address still leads to the old primary, now read-only.
        """
        await self.replica.until("(SELECT status = 'streaming' FROM pg_stat_wal_receiver)")
        old, new = self.primary, self.replica
        # A clean stop sends the replica all that is left, and the keeper starts the server again.
        _follow(old.folder, self.replication.url)
        postmaster_of(old.folder).send_signal(signal.SIGINT)
        await old.until("pg_is_in_recovery()")
        await self._promote()
        self.replication.switch(new.url)
        self.replication.cut()
        await asyncio.sleep(stale_for)
        self.address.switch(new.url)

    async def fail_over(self):
        """Kill the primary for good, and promote the replica with whatever it has received."""
        self._stack.enter_context(postgres_down(self.primary.folder))
        self.replication.cut()
        await self._promote()
        self.address.switch(self.primary.url)

    async def back_up(self):
        """A folder with a base backup of the primary."""
        folder = Path(tempfile.mkdtemp(prefix="orderloom-"))
        self._stack.callback(shutil.rmtree, folder, ignore_errors=True)
        await asyncio.to_thread(_copy, self.primary, folder)
        return folder

    async def restore(self, backup, moment):
        """Kill both servers for good, and replay the write-ahead log on the backup to `moment`."""
        for server in (self.primary, self.replica):
            self._stack.enter_context(postgres_down(server.folder))
        data = backup / "postgres"
        shutil.copytree(
            self.primary.folder / "postgres/pg_wal", data / "pg_wal", dirs_exist_ok=True
        )
        (data / "postgresql.auto.conf").write_text(
            f"restore_command = 'false'\nrecovery_target_time = '{moment}'\n"
            "recovery_target_action = promote\n"
        )
        (data / "recovery.signal").touch()
        _give_to_owner_of(self.primary, data)
        self.primary, self.replica = await self._start(backup), None
        await self.primary.until("NOT pg_is_in_recovery()")
        # A replica that is copied from it would stop at that moment too.
        (data / "postgresql.auto.conf").write_text("")
        self.address.switch(self.primary.url)

    async def add_replica(self):
        """At the start, and after a failover or a restore."""
        folder = await self.back_up()
        self.replication.switch(self.primary.url)
        _follow(folder, self.replication.url)
        self.replica = await self._start(folder)
        self._stack.callback(self.replication.cut)

    async def _promote(self):
        assert await self.replica.ask("SELECT pg_promote()")
        self.primary, self.replica = self.replica, self.primary


@asynccontextmanager
async def replicated(*, settings=("fsync=off",)):
    """Yields a `Replicated` whose database is empty. Both servers go when the block ends."""
    settings = (*settings, "wal_keep_size=512MB", "wal_retrieve_retry_interval=100ms")
    async with AsyncExitStack() as stack:
        # The servers stop in a thread, because they talk through proxies on this loop.
        async def start(folder):
            server = embedded_server(folder, discard=True, settings=settings)
            url = await asyncio.to_thread(server.__enter__)
            stack.push_async_callback(asyncio.to_thread, server.__exit__, None, None, None)
            return Server(folder, url)

        primary = await start(Path(tempfile.mkdtemp(prefix="orderloom-")))
        replication = await stack.enter_async_context(Proxy(primary.url).open())
        address = await stack.enter_async_context(Proxy(primary.url).open())
        servers = Replicated(stack, start, primary, address, replication)
        await servers.add_replica()
        yield servers


def _copy(primary, folder):
    program = next(binaries.installed()).folder / "pg_basebackup"
    data = folder / "postgres"
    flags = ["--checkpoint=fast", "--no-sync", "--no-manifest"]
    subprocess.run([program, "-d", primary.url, "-D", data, *flags], check=True)
    (data / ".s.PGSQL.5432.lock").unlink()
    _give_to_owner_of(primary, data)


def _give_to_owner_of(primary, data):
    owner = (primary.folder / "postgres").stat()
    for path in (data, *data.rglob("*")):
        os.chown(path, owner.st_uid, owner.st_gid)


def _follow(folder, url):
    source = f"host=127.0.0.1 port={urlsplit(url).port} user=orderloom sslmode=disable"
    data = folder / "postgres"
    with (data / "postgresql.auto.conf").open("a") as settings:
        settings.write(f"primary_conninfo = '{source}'\n")
    (data / "standby.signal").touch()
    os.chown(data / "standby.signal", data.stat().st_uid, data.stat().st_gid)
