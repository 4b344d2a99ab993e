"""A MariaDB server on loopback, with a binary log."""

import asyncio
import getpass
import subprocess
from contextlib import asynccontextmanager, suppress

import pymysql

from tests.support.needs import program
from tests.support.ports import free_ports
from tests.support.waiting import eventually


class MariaDB:
    """Its `root` has no password, and a database named `shop`."""

    def __init__(self, port):
        self.port = port

    def run(self, *statements):
        """Each in a transaction of its own. Returns the last one's rows."""
        login = {"host": "127.0.0.1", "port": self.port, "user": "root", "autocommit": True}
        with pymysql.connect(**login) as connection:
            cursor = connection.cursor(pymysql.cursors.DictCursor)
            cursor.execute("SET time_zone = '+00:00'")
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def is_up(self):
        with suppress(pymysql.OperationalError):
            return self.run("SELECT 1")


@asynccontextmanager
async def mariadb(folder):
    server, data = MariaDB(*free_ports(1)), folder / "mariadb"
    own = ["--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}"]
    own += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
    install = [program("mariadb-install-db"), *own, "--auth-root-authentication-method=normal"]
    await asyncio.to_thread(subprocess.run, install, check=True, capture_output=True)
    flags = ["--bind-address=127.0.0.1", f"--port={server.port}", "--socket=socket"]
    flags += ["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"]
    flags += ["--default-time-zone=+00:00", "--character-set-server=utf8mb4"]
    with (folder / "mariadb.log").open("w") as log:
        process = subprocess.Popen([program("mariadbd"), *own, *flags], stdout=log, stderr=log)
    try:
        await eventually(server.is_up, timeout=120)
        server.run("CREATE DATABASE shop")
        yield server
    finally:
        process.kill()
        process.wait()
