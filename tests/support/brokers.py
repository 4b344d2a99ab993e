"""Real brokers on loopback: NATS servers, and the settings for a log on each kind."""

import asyncio
import os
import signal
import subprocess
from contextlib import asynccontextmanager

import pytest

from tests.support.kafka import empty_kafka
from tests.support.needs import program
from tests.support.ports import free_ports
from tests.support.waiting import eventually

KAFKA = pytest.param("kafka", marks=pytest.mark.slow)
NEW_NATS = os.environ.get("ORDERLOOM_TEST_NEW_NATS", "/opt/orderloom-nats/nats-server")
"""Version 2.11 or later."""


class NatsServer:
    def __init__(self, folder, port, *flags, config="", name="nats-server"):
        folder.mkdir(parents=True)
        (folder / "nats.conf").write_text(config)
        self.port = port
        self.url = f"nats://127.0.0.1:{port}"
        self.log = folder / "log"
        self._command = [program(name), "-c", folder / "nats.conf", "-js", "-sd", folder]
        self._command += ["-a", "127.0.0.1", "-p", str(port), *flags]
        self._process = None

    async def start(self):
        with self.log.open("w") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        await eventually(lambda: "Server is ready" in self.log.read_text(), every=0.01)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@asynccontextmanager
async def nats_server(folder, *flags, **options):
    server = NatsServer(folder / "nats", *free_ports(1), *flags, **options)
    try:
        await server.start()
        yield server
    finally:
        server.kill()


@asynccontextmanager
async def nats_cluster(folder):
    """Three servers, by name."""
    ports = free_ports(6)
    routes = [f"nats://127.0.0.1:{port}" for port in ports[3:]]
    servers = {}
    for name, port, route in zip("abc", ports, routes, strict=False):
        flags = ["-n", name, "--cluster_name", "tests", "--cluster", route]
        servers[name] = NatsServer(folder / name, port, *flags, "--routes", ",".join(routes))
    try:
        await asyncio.gather(*(server.start() for server in servers.values()))
        await eventually(
            lambda: any("metadata leader" in s.log.read_text() for s in servers.values())
        )
        yield servers
    finally:
        for server in servers.values():
            server.kill()


@asynccontextmanager
async def broker_settings(kind, folder):
    """The settings for an empty log."""
    if kind == "postgres":
        yield {}
    elif kind == "nats":
        async with nats_server(folder) as server:
            yield {"broker_url": server.url}
    else:
        yield (await empty_kafka()).settings
