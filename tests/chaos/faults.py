"""A cluster's processes, and the ways to break them and what they depend on."""

import asyncio
import random
import time

from tests.support.crashing import postgres_down
from tests.support.waiting import eventually

NODE_TIMEOUT = 2
GATEWAY_AWAY = 5
ROLES = ["processor"] * 3 + ["dispatcher", "relay", "projector"]
FAULTS = [
    "freeze processor",
    "kill processor",
    "kill dispatcher",
    "crash postgres",
    "kill relay",
    "stop gateway",
    "kill projector",
    "switch postgres",
    "silence connections",
    "kill child",
    "freeze processor",
]
RESTORES = ["restore postgres", "fail postgres over"]
"""These lose the last seconds. They need a log that does not go back with the database."""
LOST_SECONDS = 2
KAFKA_FAULTS = ["kill broker", "kill broker", "kill every broker", "kill broker"]


def draw_faults(seed, count, kinds=FAULTS, once=()):
    faults = [*once, *(kinds[number % len(kinds)] for number in range(count - len(once)))]
    random.Random(seed).shuffle(faults)
    return faults


class Cluster:
    def __init__(self, processes, servers, gateway, seed, kafka=None):
        self._kafka = kafka
        self._brokers_return = None
        self._processes = processes
        self._servers = servers
        self._gateway = gateway
        self._dice = random.Random(seed)
        self._running = [None] * len(ROLES)
        self._frozen = set()
        self._supervisors = []
        self._recoveries = []

    async def __aenter__(self):
        await self._gateway.start()
        self._supervisors = [asyncio.create_task(self._supervise(n)) for n in range(len(ROLES))]
        await asyncio.sleep(0)
        return self

    async def __aexit__(self, *_):
        for task in (*self._supervisors, *self._recoveries):
            task.cancel()
        self._gateway.stop()

    async def until_running(self):
        for role in set(ROLES):
            await eventually(lambda role=role: len(self._working(role)) == ROLES.count(role), 120)

    async def until_recovered(self):
        await asyncio.gather(*self._recoveries)

    async def inflict(self, fault):
        await asyncio.sleep(0.4 + self._dice.random() / 2)
        choice = self._dice.randrange(6)
        match fault.split():
            case "crash", "postgres":
                with postgres_down(self._servers.primary.folder):
                    await asyncio.sleep(choice / 2)
                await self._servers.primary.until("true")
            case "switch", "postgres":
                await self._servers.switch_over(stale_for=choice / 2)
            case "silence", "connections":
                self._servers.address.black_hole()
            case "stop", "gateway":
                self._gateway.stop()
                await asyncio.sleep(GATEWAY_AWAY)
                await self._gateway.start()
            case "kill", "broker":
                await self._kill_brokers([1 + choice % 3], away=choice * 2)
            case "kill", "every", "broker":
                await self._kill_brokers(self._kafka.brokers, away=0)
            case "kill", "child":
                for child in (await self._victim("processor", choice)).children():
                    child.kill()
            case "kill", role:
                (await self._victim(role, choice)).kill()
            case "freeze", role:
                victim = await self._victim(role, choice)
                self._frozen.add(victim)
                victim.freeze()
                self._recoveries.append(asyncio.create_task(self._thaw_later(victim)))
            case _:
                raise ValueError(fault)

    async def go_back(self, fault, lost_work):
        """Await `lost_work`, and make the database forget it. Returns when that came back."""
        servers = self._servers
        if fault == "restore postgres":
            backup = await servers.back_up()
            moment = await servers.primary.ask("SELECT now()::text")
        else:
            await servers.caught_up()
            servers.replication.black_hole()
        await lost_work
        await asyncio.sleep(LOST_SECONDS)
        if fault == "restore postgres":
            await servers.restore(backup, moment)
        else:
            await servers.fail_over()
        # The proxy runs on this loop, so nobody has reached the new server yet.
        came_back = time.time()
        await servers.add_replica()
        return came_back

    async def _kill_brokers(self, nodes, away):
        """They return while the next faults strike, and before more brokers are killed."""

        async def restart():
            await asyncio.sleep(away)
            await self._kafka.start()

        if self._brokers_return:
            await self._brokers_return
        for node in nodes:
            self._kafka.brokers[node].kill()
        self._brokers_return = asyncio.create_task(restart())
        self._recoveries.append(self._brokers_return)

    async def _supervise(self, place):
        while True:
            process = self._running[place] = self._processes.start("serve", "--only", ROLES[place])
            while process.running:
                await asyncio.sleep(0.05)

    def _working(self, role):
        return [
            process
            for process, its_role in zip(self._running, ROLES, strict=True)
            if its_role == role
            and process.running
            and process not in self._frozen
            and "is running" in process.output
        ]

    async def _victim(self, role, choice):
        victims = await eventually(lambda: self._working(role), 60)
        return victims[choice % len(victims)]

    async def _thaw_later(self, process):
        await asyncio.sleep(NODE_TIMEOUT + 1.5)
        process.thaw()
        self._frozen.discard(process)
