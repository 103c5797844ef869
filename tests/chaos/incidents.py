"""Poison on every shard, its recovery, and a fault at a chosen moment of that."""

import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack

from chaos.faults import frozen
from chaos.rig import patiently
from support.worlds import action
from unpoison import Unavailable
from unpoison.client.admin import Result, result_name
from unpoison.history import sealed
from unpoison.history.round_store import RoundStore

MOMENTS = ("before", "open", "committed", "after")
"""`open`: a round is claimed and has no outcome. `committed`: it has one, and the command has no result yet."""

_ATTEMPTS = 20
_IN_FLIGHT_SECONDS = 0.1


class Incident:
    def __init__(self, rig):
        self._rig, self._objects = rig, rig.store.objects
        self.id = f"i{rig.store.clock.secret()[:10]}"
        self._poison = {partition: f"{self.id}/{partition}" for partition in rig.load.partitions}
        self._root, *derived = self._poison.values()
        self._answer = Future()
        rig.load.poison.update(self._poison.values())
        # It writes the agents' own keys, so the repair must keep up with them.
        actions = [
            action(id, name, ("append", "ids", id), ("incr", "count", 1), parents=[self._root] * (id in derived))
            for name, id in self._poison.items()
        ]
        assert rig.world.swarm.publish(actions).applied == len(actions)
        rounds = RoundStore(rig.store)
        self._round = f"{rounds.refresh().decided + 1:010d}"

    def _recover(self, **fields):
        strategy = ("replay", "rollback")[int(self._round) % 2]
        done = self._rig.world.command("recover", actions=[self._root], strategy=strategy, **fields)
        self._rig.load.removed.update(self._poison.values())
        return done

    def order(self):
        def send():
            try:
                self._answer.set_result(self._recover(id=self.id))
            except Exception as error:
                self._answer.set_exception(error)

        threading.Thread(target=send, daemon=True).start()

    def wait(self):
        """The command's error, if any."""
        return self._answer.exception(180)

    def catch(self, moment, holding):
        """Tries to freeze the replayer at a moment, until `holding` closes. Returns whether that was in time."""
        reached, passed = {
            "open": (f"claims/{self._round}", f"outcomes/{self._round}"),
            "committed": (f"outcomes/{self._round}", result_name(self.id)),
        }[moment]
        while self._objects.get(reached) is None:
            if self._answer.done():
                return False
        holding.enter_context(frozen(self._rig.processes["replayer"].pid))
        time.sleep(_IN_FLIGHT_SECONDS)
        try:
            committed = any(
                found.command == self.id for found in RoundStore(self._rig.store).refresh().outcomes.values()
            )
            return self._objects.get(passed) is None and committed == (moment == "committed")
        except Unavailable:
            # Frozen in the middle of a put, the replayer keeps that object locked. The moment is missed.
            return False

    def _shown(self):
        load = self._rig.load
        return {id in patiently(lambda name=name: load.look(name)) for name, id in self._poison.items()}

    def judge(self):
        """All or nothing, and as the command said. One that failed works when it is ordered again."""
        error = self.wait()
        assert error is None or isinstance(error, Unavailable), repr(error)
        # Commands run in order, so the recovery is over once the snapshot of this check is.
        self._rig.check_working()
        result = sealed.load(self._objects, result_name(self.id), Result)
        took_effect = result is not None and result.status == "done"
        assert self._shown() == {not took_effect}, (error, result)
        if error is None:
            assert took_effect
            assert sorted(self._answer.result()["removed"]) == sorted(self._poison.values())
        elif took_effect:
            assert "will not run" not in str(error) and "nothing was changed" not in str(error), error
        else:
            patiently(self._recover)
            assert self._shown() == {False}


def strike(rig, fault, moment, name=""):
    """Runs one recovery with a fault at a moment of it, and checks every promise."""
    rig.prepare()
    rig.load.wait_for_progress()
    with ExitStack() as broken, ExitStack() as holding:
        for _ in range(_ATTEMPTS):
            incident = Incident(rig)
            if moment == "before":
                break
            incident.order()
            if moment != "after" and incident.catch(moment, holding):
                break
            holding.close()
            assert incident.wait() is None
            if moment == "after":
                break
        else:
            raise AssertionError(f"no round was caught while {moment}, in {_ATTEMPTS} recoveries")
        felt = broken.enter_context(fault(rig))
        if name != "pause_replayer":
            holding.close()
        if moment == "before":
            incident.order()
        felt()
    incident.judge()
