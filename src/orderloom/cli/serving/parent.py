"""The parent process of `serve`. It keeps the children running, and runs none of users' code.

It imports little beyond the standard library, to stay small.
"""

import asyncio
import json
import os
import signal
import socket
import sys
from collections.abc import Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import Any

from orderloom.cli.serving.counts import Counts, combined, totals
from orderloom.cli.serving.plan import BEAT, PLAN_VARIABLE, ChildChannel, Duties, Plan
from orderloom.tether import Tether

_SILENCE_AT_START = 600
"""Seconds. An app's import and its lifespan may block for long."""
_SETTLING = 30
"""Seconds after the start in which a child's refusal ends the server. Some roles find a wrong
setting only once they are at work."""
_LONGEST_PAUSE = 2
_WAIT_FOR_COUNTS = 1
_DRAIN_BEFORE_RELOAD = 3


class ChildSlot:
    """One place among the server's children, and the process that fills it at the moment."""

    def __init__(self, assignment: Duties, number: int) -> None:
        self.assignment = assignment
        self.roles = ",".join(assignment["roles"])
        self.label = f"{self.roles}/{number}"
        self.process: asyncio.subprocess.Process | None = None
        self.channel: ChildChannel | None = None
        self.node: str | None = None
        """The node's name, while it is at work."""
        self.refusal: str | None = None
        self.counts: Counts = {}
        self.has_counted = asyncio.Event()
        self.silence = 0.0
        self.longest_silence: float = _SILENCE_AT_START
        self.replacements = 0
        self.errands: dict[str, ChildChannel] = {}
        """What it is doing for other children, each with the channel of the one that asked."""

    def send(self, subject: str, body: Any = None) -> None:
        if self.channel:
            self.channel.send(subject, body)

    def signal(self, number: signal.Signals) -> None:
        # Not `send_signal`, which can collect the exit code before asyncio does.
        if self.process and self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    async def ending(self, process: asyncio.subprocess.Process) -> str:
        """Wait for the process to end, kill it if it falls silent, and say how it ended."""
        ended = asyncio.create_task(process.wait())
        # Count looks, not seconds, so that a pause of the whole machine blames no child.
        while not (await asyncio.wait([ended], timeout=BEAT))[0]:
            self.silence += BEAT
            if self.silence > self.longest_silence and not self.assignment["dev"]:
                self.signal(signal.SIGKILL)
                await ended
                return f"it did not answer for {self.longest_silence:g} s, and was killed"
        code = ended.result()
        return f"it got signal {-code}" if code < 0 else f"it exited with code {code}"


class Parent:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._kinds = [
            [ChildSlot(assignment, number) for number, assignment in enumerate(kind, 1)]
            for kind in plan["kinds"]
        ]
        self._children = [child for kind in self._kinds for child in kind]
        self._counts_of_the_ended: Counts = {}
        self._running_since: float | None = None
        self._stopping = asyncio.Event()
        self._code_changed = asyncio.Event()
        self._exit_code = 0
        self._chores: set[asyncio.Task[None]] = set()

    async def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        if self._plan["watched"]:
            self._in_background(self._reload_on_changes())
        async with asyncio.TaskGroup() as group:
            kept = {child: group.create_task(self._keep(child)) for child in self._children}
            await self._stopping.wait()
            self._code_changed.set()
            for listener in {child.assignment["listener"] for child in self._children}:
                if listener is not None:
                    os.close(listener)
            for kind in self._kinds:
                for child in kind:
                    child.signal(signal.SIGTERM)
                await asyncio.wait([kept[child] for child in kind])
        return self._exit_code

    def _on_signal(self, number: int) -> None:
        if self._stopping.is_set():
            os._exit(128 + number)
        self._stopping.set()

    async def _keep(self, child: ChildSlot) -> None:
        pause = 0.0
        while not self._stopping.is_set():
            began = monotonic()
            ending, has_worked = await self._run_once(child)
            if self._stopping.is_set():
                if has_worked and child.process and child.process.returncode:
                    self._exit_code = 1
            elif self._plan["watched"] and not has_worked:
                self._report_refusal(child, ending)
                await self._code_changed.wait()
            elif self._code_changed.is_set():
                pass
            elif self._cannot_start(child, has_worked):
                self._report_refusal(child, ending)
                self._exit_code = 1
                self._stopping.set()
            else:
                child.replacements += 1
                self._log_replacement(child, child.refusal or ending)
                pause = 0 if monotonic() - began > _SETTLING else pause * 2 + 0.1
                pause = min(pause, _LONGEST_PAUSE)
                await asyncio.sleep(pause)

    def _cannot_start(self, child: ChildSlot, has_worked: bool) -> bool:
        """A replacement's failure never ends the server: it may have met an outage."""
        since = self._running_since
        settling = since is None or monotonic() - since < _SETTLING
        return settling and not child.replacements and bool(child.refusal or not has_worked)

    async def _run_once(self, child: ChildSlot) -> tuple[str, bool]:
        """Returns how the process ended, and whether it had got as far as its work."""
        self._code_changed.clear()
        child.refusal, child.silence, child.longest_silence = None, 0, _SILENCE_AT_START
        (own_end, childs_end), tether = socket.socketpair(), Tether()
        listener = child.assignment["listener"]
        with childs_end:
            process = child.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "orderloom.cli.serving.child"),
                *(child.roles, str(childs_end.fileno())),
                pass_fds=[childs_end.fileno(), tether.childs_end, *filter(None, [listener])],
            )
        tether.tie(process.pid, signal.SIGKILL)
        channel = child.channel = await ChildChannel.open(own_end)
        channel.send("assignment", child.assignment)
        if self._stopping.is_set():
            child.signal(signal.SIGTERM)
        hearing = asyncio.create_task(self._hear(child, channel))
        ending = await child.ending(process)
        # Its last words are still to be read. A process of its own may keep the channel open.
        await asyncio.wait([hearing], timeout=BEAT)
        channel.close()
        tether.close()
        for name in list(child.errands):
            child.errands.pop(name).send("outcome", [name, None])
        self._counts_of_the_ended = totals([self._counts_of_the_ended, child.counts])
        has_worked = child.node is not None
        child.node, child.channel, child.counts = None, None, {}
        self._tell_who_is_down()
        return ending, has_worked

    async def _hear(self, child: ChildSlot, channel: ChildChannel) -> None:
        async for subject, body in channel.messages():
            child.silence = 0
            match subject:
                case "working":
                    child.node, child.longest_silence, database = body
                    self._tell_who_is_down()
                    self._announce(database)
                case "refused":
                    child.refusal = body
                case "beat":
                    child.counts |= body
                case "counts":
                    child.counts = body
                    child.has_counted.set()
                case "gather":
                    self._in_background(self._gather(channel))
                case "errand":
                    self._pass_on(channel, *body)
                case "outcome":
                    child.errands.pop(body[0]).send("outcome", body)

    def _pass_on(self, asker: ChildChannel, name: str, errand: str) -> None:
        """To the last kind of child, which follows the log if any does."""
        if able := [child for child in self._kinds[-1] if child.node]:
            able[0].errands[name] = asker
            able[0].send("errand", [name, errand])
        else:
            asker.send("outcome", [name, None])

    def _announce(self, database: str) -> None:
        if self._running_since is None and all(child.node for child in self._children):
            self._running_since = monotonic()
            lines = [f"Database: {database}"]
            lines += [f"Listening on {self._plan['url']}"] if self._plan["url"] else []
            for child in self._children:
                lines += [f"Node {child.node} is running: {', '.join(child.assignment['roles'])}"]
            print("\n".join(lines), flush=True)

    def _tell_who_is_down(self) -> None:
        for child in self._children:
            child.send("down", [each.roles for each in self._children if not each.node])

    async def _gather(self, asker: ChildChannel) -> None:
        """A child that does not answer in time is counted as it last was."""
        working = [child for child in self._children if child.node]
        for child in working:
            child.has_counted.clear()
            child.send("count")
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_COUNTS):
                for child in working:
                    await child.has_counted.wait()
        running = {child.label: child.counts | _own_counts(child) for child in self._children}
        asker.send("gathered", combined(running, self._counts_of_the_ended))

    async def _reload_on_changes(self) -> None:
        import watchfiles

        async for changes in watchfiles.awatch(
            *self._plan["watched"],
            watch_filter=watchfiles.PythonFilter(extra_extensions=(".sql", ".html")),
            stop_event=self._stopping,
            ignore_permission_denied=True,
        ):
            print(f"{min(path for _, path in changes)} has changed. Reloading.", flush=True)
            (child,) = self._children
            old, self._running_since = child.process, None
            self._code_changed.set()
            child.signal(signal.SIGTERM)
            try:
                if old:
                    await asyncio.wait_for(old.wait(), _DRAIN_BEFORE_RELOAD)
            except TimeoutError:
                child.signal(signal.SIGKILL)

    def _report_refusal(self, child: ChildSlot, ending: str) -> None:
        if not self._code_changed.is_set():
            cause = child.refusal or f"The process for {child.roles} could not start: {ending}."
            print(f"Error: {cause}", file=sys.stderr, flush=True)

    def _log_replacement(self, child: ChildSlot, cause: str) -> None:
        """As `telemetry.logs` would, whose libraries are too large for this process."""
        event, now = "a process has ended and is replaced", datetime.now(UTC)
        if self._plan["logs_as_text"]:
            line = f"{now:%H:%M:%S} [error    ] {event} roles={child.roles} cause={cause!r}"
        else:
            entry = {"event": event, "roles": child.roles, "cause": cause, "level": "error"}
            line = json.dumps(entry | {"timestamp": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}"})
        print(line, file=sys.stderr, flush=True)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._chores.add(task := asyncio.create_task(work))
        task.add_done_callback(self._chores.discard)


def _own_counts(child: ChildSlot) -> Counts:
    up, replaced = "orderloom_process_up", "orderloom_process_replacements"
    return {
        up: {
            "type": "gauge",
            "help": "Whether this child of the server is at work.",
            "samples": [(up, {}, float(bool(child.node)))],
        },
        replaced: {
            "type": "counter",
            "help": "Children that ended or fell silent, and were replaced.",
            "samples": [(f"{replaced}_total", {"roles": child.roles}, child.replacements)],
        },
    }


if __name__ == "__main__":
    sys.exit(asyncio.run(Parent(json.loads(os.environ.pop(PLAN_VARIABLE))).run()))
