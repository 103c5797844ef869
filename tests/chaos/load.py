"""Agents that keep writing, and a reader that keeps looking. Between them they know what state must hold."""

import itertools
import threading
import traceback

from support.worlds import PATIENCE, eventually
from unpoison import Unavailable

_REST_SECONDS = 0.15


class Load:
    """Every action appends its id to `ids` and increments `count`, in one partition for each shard."""

    def __init__(self, swarm, layout):
        self.partitions = [
            next(name for name in map("p{}".format, itertools.count()) if layout.shard_of(name) == shard)
            for shard in range(layout.shards)
        ]
        self.acknowledged = {partition: [] for partition in self.partitions}
        self.in_doubt, self.poison, self.removed = set(), set(), set()
        self.reads = 0
        self.problems = []
        self._swarm, self._stop, self._numbers = swarm, threading.Event(), itertools.count()
        jobs = [(self._write, partition) for partition in self.partitions] + [(self._read,)]
        self._threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def _repeat(self, job, *arguments):
        while not self._stop.wait(_REST_SECONDS):
            try:
                job(*arguments)
            except Unavailable:
                pass
            except Exception:
                self.problems.append(traceback.format_exc())

    def _write(self, partition):
        id = f"a{next(self._numbers)}"
        self.in_doubt.add(id)
        with self._swarm.thread("worker", partition=partition).step(id=id) as step:
            step.append("ids", id)
            step.incr("count")
        self.acknowledged[partition].append(id)
        self.in_doubt.remove(id)

    def _read(self):
        for partition in self.partitions:
            self.look(partition)
        self.reads += 1

    def look(self, partition):
        """The ids that a partition shows, after checking them against all that was promised before the read."""
        promised, removed = list(self.acknowledged[partition]), set(self.removed)
        state = self._swarm.state(partition)
        ids = state.get("ids", [])
        # In this order, because an id moves from the first to the second.
        known = set(self.in_doubt) | set(self.acknowledged[partition]) | self.poison
        shown, kept = set(ids), set(promised)
        assert not kept - shown, f"{partition} lacks acknowledged actions: {sorted(kept - shown)[:10]}"
        assert len(ids) == len(shown) == state.get("count", 0), f"{partition} has an action twice, or half of one"
        assert [id for id in ids if id in kept] == promised, f"{partition} is out of order"
        assert not shown & removed, f"{partition} shows removed actions: {sorted(shown & removed)}"
        assert shown <= known, f"{partition} shows what nobody sent: {sorted(shown - known)}"
        return shown

    def wait_for_progress(self):
        """Until each agent has had a step acknowledged that it began after this call, and the reader has read."""
        goals, reads = {partition: len(ids) + 2 for partition, ids in self.acknowledged.items()}, self.reads
        eventually(
            lambda: (
                self.problems
                or (self.reads > reads and all(len(self.acknowledged[name]) >= goal for name, goal in goals.items()))
            ),
            90,
            "the agents and the reader to get on",
        )
        problems, self.problems = self.problems, []
        assert not problems, problems[0]

    def close(self):
        self._stop.set()
        for thread in self._threads:
            thread.join(PATIENCE)
