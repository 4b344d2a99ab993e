"""Bringing a database up to date. Any number of processes can start to do it at once."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from pathlib import Path

import asyncpg

from orderloom.db import functions
from orderloom.db.indexes import build_index
from orderloom.db.migration_files import Migration, read_migrations
from orderloom.db.pool import Connection, Database
from orderloom.db.sql import Statements
from orderloom.errors import Misconfigured
from orderloom.release import RELEASE
from orderloom.telemetry.logs import log

OWN_SCOPE = "orderloom"
OWN_MIGRATIONS = Path(__file__).with_name("migrations")

# While a migration waits for a table, every later query on that table waits too. So it gives way
# quickly and tries again. The longer waits are there to make autovacuum give way instead.
_LOCK_WAITS = ("300ms",) * 10 + ("2s",) * 5 + ("10s",)
_PAUSE = 0.2
_QUIET_FOR = 30

_sql = Statements(__file__)


async def migrate(
    db: Database, scope: str = OWN_SCOPE, folder: Path = OWN_MIGRATIONS, *, allowed: bool = True
) -> list[str]:
    """Apply the files of `folder` that this scope has not had yet, and return their names.

    Migrations that the database has and the folder lacks are left alone, so the previous release
    still starts after the next one has migrated. Unless `allowed`, nothing is written, and a
    database that is behind is refused.
    """
    migrations = read_migrations(folder)
    async with db.connection() as connection:
        migrator = _Migrator(connection, scope, migrations)
        # The common case takes no lock and needs no right to create anything.
        missing = await migrator.missing()
        if missing and not allowed:
            raise Misconfigured(
                f"The database lacks {', '.join(missing)}, and ORDERLOOM_MIGRATE_AT_START is off. "
                "Run `orderloom migrate` first"
            )
        applied = []
        if missing:
            notice = asyncio.get_running_loop().call_later(_QUIET_FOR, _say_why_it_is_slow, missing)
            try:
                async with _turn(db):
                    applied = await migrator.apply()
            finally:
                notice.cancel()
        if allowed:
            await migrator.record_checksums()
        return applied


async def missing_migrations(
    db: Database, scope: str = OWN_SCOPE, folder: Path = OWN_MIGRATIONS
) -> list[str]:
    """What `migrate` would apply. It refuses what that would refuse, and writes nothing."""
    async with db.connection() as connection:
        return await _Migrator(connection, scope, read_migrations(folder)).missing()


async def has_scope(db: Database, scope: str) -> bool:
    """Whether any migration of that scope has been applied."""
    return bool(await _recorded(db, scope))


async def _recorded(db: Connection | Database, scope: str) -> dict[int, str | None]:
    """By number, the checksum of each migration that has been applied."""
    if not await db.fetchval(_sql.has_table, "orderloom.migrations"):
        return {}
    return {row["number"]: row["checksum"] for row in await db.fetch(_sql.applied, scope)}


def _say_why_it_is_slow(missing: list[str]) -> None:
    log.warning(
        "still migrating: a large table takes time, and so does waiting for a long transaction",
        migrations=missing,
    )


async def _refuse_newer_database(connection: Connection) -> None:
    if not await connection.fetchval(_sql.has_table, "orderloom.oldest_release"):
        return
    oldest = await connection.fetchval(_sql.oldest_release)
    if [*map(int, RELEASE.split("."))] < [*map(int, oldest.split("."))]:
        raise Misconfigured(
            f"The database is too new: it needs Orderloom {oldest} or later, "
            f"and this is {RELEASE}. Upgrade Orderloom"
        )


@asynccontextmanager
async def _turn(db: Database) -> AsyncIterator[None]:
    """Wait until no other process migrates.

    Behind a pooler only a transaction can hold a lock, and an index is built outside one, so the
    lock has a connection of its own. A build waits for every statement that is older than itself.
    That is why the others ask again and again: one that blocked on the lock would block the build.
    """
    async with db.connection() as connection:
        while True:
            async with connection.transaction(isolation="read_committed"):
                if await connection.execute(_sql.try_turn) == "SELECT 1":
                    yield
                    return
            await asyncio.sleep(_PAUSE)


class _Migrator:
    def __init__(self, connection: Connection, scope: str, migrations: list[Migration]) -> None:
        self._connection = connection
        self._scope = scope
        self._migrations = migrations

    async def missing(self) -> list[str]:
        await _refuse_newer_database(self._connection)
        if pending := await self._pending():
            return [migration.name for migration in pending]
        return [f"the SQL functions of release {RELEASE}"] if await self._lacks_functions() else []

    async def apply(self) -> list[str]:
        applied = []
        pending = await self._pending()
        for concurrent, run in groupby(pending, lambda migration: bool(migration.indexes())):
            applied += await (self._build if concurrent else self._apply_together)(list(run))
        if await self._lacks_functions():
            await self._install_functions()
        return applied

    async def record_checksums(self) -> None:
        """A file that has none yet, or whose checksum was cleared, is taken as it stands now."""
        recorded = await _recorded(self._connection, self._scope)
        if files := [each for each in self._migrations if not recorded[each.number]]:
            numbers, checksums = [each.number for each in files], [each.checksum for each in files]
            await self._connection.execute(_sql.record_checksums, self._scope, numbers, checksums)

    async def _pending(self) -> list[Migration]:
        """Refuses a file that is no longer what was applied."""
        recorded = await _recorded(self._connection, self._scope)
        for migration in self._migrations:
            if recorded.get(migration.number) not in (None, migration.checksum):
                raise Misconfigured(
                    f"Migration {migration.name} was edited after it was applied, so its checksum "
                    "differs. Restore the file, and put the change in a new migration"
                )
        return [each for each in self._migrations if each.number not in recorded]

    async def _apply_together(self, migrations: Sequence[Migration]) -> list[str]:
        *short_waits, last_wait = _LOCK_WAITS
        for lock_wait in short_waits:
            try:
                return await self._try_together(migrations, lock_wait)
            except _TableBusy:
                await asyncio.sleep(_PAUSE)
        return await self._try_together(migrations, last_wait)

    async def _try_together(self, migrations: Sequence[Migration], lock_wait: str) -> list[str]:
        connection = self._connection
        async with connection.transaction(isolation="read_committed"):
            await connection.execute(_sql.prepare)
            await connection.execute(_sql.limit_lock_wait, lock_wait)
            pending = [each for each in await self._pending() if each in migrations]
            for migration in pending:
                failed = f"Migration {migration.name} failed and was undone"
                try:
                    await connection.execute(migration.sql + "\n;SELECT")
                except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
                    raise _TableBusy(
                        f"{failed}: a long transaction holds a table that it changes. "
                        "End that transaction, and start again"
                    ) from None
                except asyncpg.PostgresError as error:
                    raise Misconfigured(f"{failed}: {error}") from None
                await self._record(migration)
            # A migration can bring the checksums of older ones, which are then checked too.
            await self._pending()
        return [migration.name for migration in pending]

    async def _build(self, migrations: Sequence[Migration]) -> list[str]:
        for migration in migrations:
            try:
                for index in migration.indexes():
                    await build_index(self._connection, index)
            except asyncpg.PostgresError as error:
                raise Misconfigured(
                    f"Migration {migration.name} failed, and the next start tries it again: {error}"
                ) from None
            await self._record(migration)
        return [migration.name for migration in migrations]

    async def _record(self, migration: Migration) -> None:
        await self._connection.execute(_sql.record, self._scope, migration.number, migration.name)

    async def _lacks_functions(self) -> bool:
        return self._scope == OWN_SCOPE and RELEASE not in await self._edition_users()

    async def _edition_users(self) -> list[str]:
        rows = await self._connection.fetch(_sql.edition_users, functions.EDITION)
        return [row["release"] for row in rows]

    async def _install_functions(self) -> None:
        async with self._connection.transaction():
            if not await self._edition_users():
                await self._connection.execute(functions.definitions())
            await self._connection.execute(_sql.record_edition, functions.EDITION, RELEASE)


class _TableBusy(Misconfigured):
    pass
