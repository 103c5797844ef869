"""A heal on real servers, with agents at work before, during and after it."""

import threading
import uuid
from collections import Counter

import pytest

from support.agents import working
from support.shop import Shop
from support.worlds import eventually
from unpoison import Tainted
from unpoison.recovery.draft import LATE

PARTITIONS = [f"customer/{number}" for number in range(6)]


class Agent:
    """Works in one long thread, and resumes it when a heal has stopped it. All agents write the same keys."""

    def __init__(self, shop, **habits):
        self.shop, self.habits, self.thread = shop, habits, shop.swarm.thread("agent")
        self.acknowledged, self.stops = {}, 0

    def __call__(self):
        identity, partition = uuid.uuid4().hex, PARTITIONS[len(self.acknowledged) % len(PARTITIONS)]
        try:
            self.shop.do("order", identity, {"id": identity, **self.habits}, self.thread, partition)
        except Tainted:
            self.thread, self.stops = self.shop.swarm.thread("agent", resume=self.thread.id), self.stops + 1
        else:
            self.acknowledged[identity] = partition


def work_goes_on(agents):
    counts = [len(agent.acknowledged) for agent in agents]
    eventually(lambda: all(len(agent.acknowledged) >= count + 3 for agent, count in zip(agents, counts, strict=True)))


@pytest.mark.servers
def test_a_heal_under_load_loses_no_acknowledged_step_and_leaves_the_outside_world_alone(make_world):
    world = make_world("servers", snapshot_actions=50)
    shop, looked_up, overlap = Shop(world.swarm), [], threading.Semaphore()
    swarm, stock = shop.swarm, shop.swarm.tool(lambda order: looked_up.append(order), name="stock")
    agents = [Agent(shop), Agent(shop, reads=True), Agent(shop, reads=True, pays=True)]
    bystander, reader, payer = agents

    def order(step):
        given = step.input
        if step.id in shop.runs and overlap.acquire(blocking=False):
            work_goes_on([bystander, reader])  # The payer waits for the quarantine.
        if "pays" in given:
            stock(given["id"])
        rate = step.get("eur", partition="rates") if "reads" in given else None
        if "pays" in given:
            shop.pay(given["id"], 5)
        step.append("orders", [given["id"], rate])
        step.incr("total", rate or 0)

    shop.teach("order", order)
    shop.feed(2, id="sound")
    with working(*agents, pause_seconds=0.05):
        work_goes_on(agents)
        shop.feed()
        work_goes_on(agents)
        before = {identity for agent in agents for identity in list(agent.acknowledged)}
        report = shop.heal()
        work_goes_on(agents)
    assert (bystander.stops, reader.stops > 0, payer.stops > 0) == (0, True, True)
    assert len(set(report.amended) & reader.acknowledged.keys() - before) >= 2, "steps taken meanwhile are healed too"
    assert set(report.amended) & payer.acknowledged.keys()

    # A step that read the wrong rate after the heal's last look has no rehearsal. It is removed, and left to `redo`.
    late = {identity for agent in agents for identity in agent.acknowledged if identity in report.removed}
    assert late <= reader.acknowledged.keys() - before
    assert {report.reasons[identity] for identity in late} <= {LATE}
    assert set(swarm.redo(report.recovery).redone) == late
    print(f"{len(report.amended)} steps were amended, and {len(late)} came too late")
    for partition in PARTITIONS:
        state = swarm.state(partition)
        orders = [
            [identity, 2 if agent.habits else None]
            for agent in agents
            for identity, home in agent.acknowledged.items()
            if home == partition
        ]
        assert (sorted(state["orders"]), state["total"]) == (sorted(orders), sum(rate or 0 for _, rate in orders))

    paid = Counter(order for order, _ in shop.paid)
    assert {*paid.values(), *Counter(looked_up).values()} == {1}
    # A step that the heal stopped halfway was never acknowledged, and its payment is taken back.
    eventually(lambda: paid.keys() - {record.input["order"] for record in shop.refunded} == payer.acknowledged.keys())
    assert world.verify().ok
