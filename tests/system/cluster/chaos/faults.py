"""The faults. Except in a power cut, one broker is down at a time, since two are needed."""

import random
import signal
import time
from collections import Counter

import anyio
import anyio.to_thread

from acpq.bus.layout import CLAIMS, EVENTS, INBOX, JOBS, JOURNAL, SNAPSHOTS, STATE
from tests.system.cluster.chaos.disks import cut_power

POWER_CUT = ("power", "brokers")
BROKER_FAULTS = [("kill", "leader"), ("freeze", "leader"), ("split", "leader"), ("cut", "leader")]
ROLE_FAULTS = [
    (fault, role) for fault in ("kill", "freeze", "cut") for role in ("worker", "coordinator")
]
_STREAMS = (INBOX, JOURNAL, JOBS, CLAIMS, EVENTS, SNAPSHOTS, STATE)


class Faults:
    def __init__(self, cluster, store, roles, disks, lease):
        self.done = Counter()
        self._brokers, self._store, self._roles = cluster.brokers, store, roles
        self._disks, self._lease, self._log = disks, lease, cluster.directory / "faults.log"

    async def deal(self, deck, seed, work):
        """Go through the deck in a seeded order: once, and then until all work is accepted."""
        chance = random.Random(f"{seed} {deck}")
        while True:
            for fault, target in chance.sample(deck, len(deck)):
                if work.all_accepted.is_set() and all(self.done[card] for card in deck):
                    return
                if target in self._roles:
                    await anyio.sleep(self._lease * chance.uniform(0.2, 0.3))
                else:
                    # Unless the brokers work for a while, the other faults find nothing to disturb.
                    left = work.left
                    await anyio.sleep(self._lease * chance.uniform(0.5, 2))
                    await work.wait_for_progress(since=left)
                # Some are outlasted, and some cost a lease.
                seconds = self._lease * chance.uniform(0.3, 0.6 if fault == "kill" else 1.5)
                if target == "brokers":
                    self._write("power cut")
                    await anyio.to_thread.run_sync(self._cut_power)
                else:
                    if target == "leader":
                        victim = await self._leader_of(chance.choice(_STREAMS))
                    else:
                        victim = chance.choice(self._roles[target])
                    self._write(f"{fault} {victim.host.name} for {seconds:.1f}s")
                    await self._inflict(fault, victim, seconds)
                self.done[fault, target] += 1

    def _write(self, line):
        with self._log.open("a") as log:
            log.write(f"{time.strftime('%H:%M:%S', time.gmtime())} {line}\n")

    def _cut_power(self):
        cut_power(self._brokers, self._disks)
        for broker in self._brokers:
            broker.start().ready()

    async def _inflict(self, fault, victim, seconds):
        code = victim.process.poll()
        assert code is None, f"it ended by itself, with {code}:\n{victim.said()[-3000:]}"
        if fault == "kill":
            victim.kill()
            await anyio.sleep(seconds)
            victim.start()
        elif fault == "freeze":
            victim.process.send_signal(signal.SIGSTOP)
            await anyio.sleep(seconds)
            victim.process.send_signal(signal.SIGCONT)
        else:
            # A split broker keeps its clients, and for a while believes that it still leads.
            peers = [b.host for b in self._brokers if b is not victim] if fault == "split" else []
            await anyio.to_thread.run_sync(victim.host.cut_off, *peers)
            await anyio.sleep(seconds)
            await anyio.to_thread.run_sync(victim.host.heal)

    async def _leader_of(self, stream):
        """Its leader, once the followers have caught up after the last fault."""
        while True:
            group = (await self._store.js.call(f"STREAM.INFO.{stream.name}"))["cluster"]
            followers = [peer["current"] for peer in group.get("replicas", ())]
            if group.get("leader") and followers == [True, True]:
                return next(b for b in self._brokers if b.host.name == group["leader"])
            await anyio.sleep(0.2)
