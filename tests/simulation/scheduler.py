"""Runs actors one at a time, in simulated time. Nothing here reads a real clock."""

import heapq
from collections import defaultdict
from itertools import count

from greenlet import getcurrent, greenlet


class Scheduler:
    def __init__(self):
        self.time = 0.0
        self._main = getcurrent()
        self._queue, self._order = [], count()
        self._listeners = defaultdict(list)
        self._actors = []

    def spawn(self, work):
        self._actors.append(actor := greenlet(work, self._main))
        self._wake_at(self.time, [actor])
        return actor

    def _wake_at(self, time, ticket):
        heapq.heappush(self._queue, (time, next(self._order), ticket))

    def sleep(self, seconds, until=()):
        """Let the others run, for so long or until one of some signals is given."""
        ticket = [getcurrent()]
        self._wake_at(self.time + seconds, ticket)
        for signal in until:
            self._listeners[signal].append(ticket)
        self._main.switch()

    def signal(self, name):
        for ticket in self._listeners.pop(name, ()):
            self._wake_at(self.time, ticket)

    def run(self, leader):
        """Until the leader has ended. An actor's exception comes out here."""
        while not leader.dead:
            self.time, _, ticket = heapq.heappop(self._queue)
            if ticket:
                ticket.pop().switch()

    def close(self):
        for actor in self._actors:
            if actor:
                actor.throw()
