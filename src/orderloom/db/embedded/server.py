"""A real PostgreSQL in a folder, shared by every process that opens that folder."""

import fcntl
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from orderloom.db.embedded import binaries, keeper
from orderloom.db.embedded.binaries import Binaries
from orderloom.errors import Misconfigured

_SOCKET = ".s.PGSQL.5432"
_LONGEST_SOCKET_PATH = 100
_SERVER_SETTINGS = (
    "listen_addresses=",
    "port=5432",
    # Relative to the data folder, which only its owner can enter.
    "unix_socket_directories=.",
    "fsync=on",
    "max_connections=200",
    "jit=off",
    # The database role is named orderloom, so the default search path would put an app's own tables
    # into Orderloom's schema.
    "search_path=public",
    # Statements and their details can hold personal values.
    "log_error_verbosity=terse",
    "log_min_error_statement=panic",
    "log_checkpoints=off",
)


@contextmanager
def embedded_server(
    folder: Path, *, discard: bool = False, settings: tuple[str, ...] = ()
) -> Iterator[str]:
    """Yield the URL of the folder's server, which stops when its last user has gone."""
    folder = folder.resolve()
    with ExitStack() as stack:
        try:
            programs = _programs_for(folder / "postgres")
            make_folder(folder)
            users = stack.enter_context((folder / "users.lock").open("a"))
            fcntl.flock(users, fcntl.LOCK_SH)
            stack.callback(_stop_if_last, folder, users)
            with (folder / "start.lock").open("a") as starting:
                fcntl.flock(starting, fcntl.LOCK_EX)
                with (folder / "keeper.lock").open("a") as kept:
                    if keeper.try_lock(kept):
                        _start(folder, programs, kept, discard, settings)
                host = _await_ready(folder)
        except OSError as error:
            raise Misconfigured(
                f"Cannot keep the embedded database in {folder}: {error.strerror}. "
                "Set ORDERLOOM_DATA_DIR to another folder, or set ORDERLOOM_DATABASE_URL."
            ) from None
        yield f"postgresql://orderloom@/postgres?host={quote(host, safe='')}&port=5432"


@contextmanager
def throwaway_server(*, settings: tuple[str, ...] = ()) -> Iterator[str]:
    """A server whose data goes when it stops, even if this process is killed."""
    folder = Path(tempfile.mkdtemp(prefix="orderloom-"))
    with embedded_server(folder, discard=True, settings=settings) as url:
        yield url


def make_folder(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def _programs_for(data: Path) -> Binaries:
    marker = data / "PG_VERSION"
    wanted = marker.read_text().strip() if marker.exists() else None
    found = []
    for programs in binaries.installed():
        if wanted in (None, str(programs.major)):
            return programs
        found.append(str(programs.major))
    if not found:
        raise Misconfigured(
            "Found no PostgreSQL 15 or newer to embed. Install it, or set ORDERLOOM_DATABASE_URL."
        )
    raise Misconfigured(
        f"{data} was made by PostgreSQL {wanted}, and this machine has {', '.join(found)}. "
        f"It was not touched. Install PostgreSQL {wanted} if that is 15 or newer, or move the data "
        "to a newer version with pg_upgrade, or set ORDERLOOM_DATA_DIR to another folder."
    )


def _start(
    folder: Path, programs: Binaries, kept: IO[str], discard: bool, settings: tuple[str, ...]
) -> None:
    data = folder / "postgres"
    account = _server_account(data)
    # Not TMPDIR, which may be too long for a socket or closed to the server's account.
    scratch = Path(tempfile.mkdtemp(prefix="orderloom-", dir="/tmp"))
    with ExitStack() as on_failure:
        on_failure.callback(shutil.rmtree, scratch)
        if account and not _open_to_all(programs.folder):
            scratch.chmod(0o711)
            programs = programs.copy_to(scratch / "programs")
        if not data.exists():
            _create(data, programs, account, durable=not discard)
        on_failure.pop_all()

    host = data
    if len(bytes(data / _SOCKET)) > _LONGEST_SOCKET_PATH or {",", ":"} & set(str(data)):
        host = scratch / "socket"
        host.symlink_to(data)
    (folder / "socket.path").write_bytes(bytes(host))

    with _reach(data, account) as (path, options), (folder / "postgres.log").open("w") as log:
        flags = [f"--{setting}" for setting in (*_SERVER_SETTINGS, *settings)]
        duties = {
            "command": [str(programs.folder / "postgres"), "-D", path, *flags],
            "options": options,
            "remove": [str(scratch), *([str(folder)] if discard else [])],
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-S", keeper.__file__, folder, json.dumps(duties)],
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])},
            pass_fds=[kept.fileno(), *options["pass_fds"]],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (folder / "keeper.pid").write_text(str(process.pid))
    threading.Thread(target=process.wait, daemon=True).start()


def _create(data: Path, programs: Binaries, account: dict[str, Any], *, durable: bool) -> None:
    """Build beside the final place, so that an interrupted first start leaves nothing broken."""
    for abandoned in data.parent.glob("postgres.new-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    draft = Path(tempfile.mkdtemp(prefix="postgres.new-", dir=data.parent))
    if account:
        os.chown(draft, account["user"], account["group"])
    with _reach(draft, account) as (path, options):
        flags = ["--username=orderloom", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        done = subprocess.run(
            [programs.folder / "initdb", "-D", path, *flags, *([] if durable else ["--no-sync"])],
            capture_output=True,
            text=True,
            **options,
        )
    if done.returncode:
        raise Misconfigured(f"Cannot create the embedded database: {done.stderr.strip()}")
    draft.rename(data)


def _server_account(data: Path) -> dict[str, Any]:
    """Whom the server runs as, in `subprocess`'s terms. PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    if data.exists():
        owner = data.stat()
        return {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


@contextmanager
def _reach(data: Path, account: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A path by which the server's account reaches `data`, and the options to start it with.

    That account may not be allowed into the folders above `data`. A path through an open descriptor
    avoids them, so their permissions need not change.
    """
    descriptor = os.open(data, os.O_RDONLY)
    try:
        path = f"/proc/self/fd/{descriptor}" if account else str(data)
        yield path, {**account, "pass_fds": [descriptor], "cwd": "/", "env": {"LC_ALL": "C"}}
    finally:
        os.close(descriptor)


def _open_to_all(folder: Path) -> bool:
    return all(each.stat().st_mode & 0o001 for each in (folder, *folder.parents))


def _await_ready(folder: Path) -> str:
    host = os.fsdecode((folder / "socket.path").read_bytes())
    while True:
        # The status alone could be left over from a server that was killed.
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.connect(f"{host}/{_SOCKET}")
            if (folder / "postgres" / "postmaster.pid").read_text().split()[-1:] == ["ready"]:
                return host
        with (folder / "keeper.lock").open("a") as kept:
            if keeper.try_lock(kept):
                last_words = (folder / "postgres.log").read_text(errors="replace").splitlines()[-2:]
                raise Misconfigured(f"The embedded database did not start: {' '.join(last_words)}")
        time.sleep(0.02)


def _stop_if_last(folder: Path, users: IO[str]) -> None:
    """Wait for the server to stop, so that a command that has ended leaves nothing running."""
    if keeper.try_lock(users):
        with suppress(OSError), (folder / "keeper.lock").open("a") as kept:
            if not keeper.try_lock(kept):
                os.kill(int((folder / "keeper.pid").read_text()), signal.SIGTERM)
                fcntl.flock(kept, fcntl.LOCK_EX)
