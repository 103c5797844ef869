"""The demo's swarm: scripted agents that run a metal shop. They use the SDK as any agent would."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from unpoison.sdk.step import Step
from unpoison.sdk.swarm import Swarm

PARTITIONS = ("prices", "memory")
PRICES = tuple(round(9.2 + (day * 7 % 11) * 0.03, 2) for day in range(30))
WRONG_PRICE, RIGHT_PRICE = 941.0, 9.41
KILOS = {order: 15 + order * 35 % 110 for order in range(1, 15)}
"""Of each order."""
COPPER_ORDERS = (2, 4, 9, 14)
"""The others are for zinc, which has a fixed price."""
CLEAN_ORDERS, POISONED_ORDERS, LATE_ORDER = range(1, 4), range(4, 14), 14

_ZINC_PRICE = 3
_PAUSE_SECONDS = 0.01


class Shop:
    """Every partition, id and tool name starts with `prefix`, so that many shops can share one swarm.

    Each agent has one long thread, and all but the pricer share one memory.
    """

    def __init__(self, swarm: Swarm, prefix: str) -> None:
        self.prefix = prefix
        self.charged: dict[int, int] = {}
        """The bank's side, by order. A refund takes a charge off again."""
        self.parcels: list[int] = []
        """The courier's side: the order of each parcel that was sent."""
        self._swarm, self._lookups = swarm, 0
        self._charge = swarm.effect(
            key=lambda order, dollars: f"{prefix}charge:{order}",
            undo=lambda record: self._at_the_bank(record.input["order"], -record.input["dollars"]),
            name=f"{prefix}charge",
        )(self._at_the_bank)
        self._send = swarm.effect(key=lambda order: f"{prefix}parcel:{order}", name=f"{prefix}send_parcel")(
            self._at_the_courier
        )
        self._steps: dict[str, tuple[str, Callable[[Step], None]]] = {
            "quote": ("sales", self._quote),
            "letter": ("sales", self._write),
            "bill": ("billing", self._bill),
            "ship": ("shipping", self._ship),
            "count": ("stock", self._count),
        }
        """What happens to an order, and who does it."""
        self._chores = {"warehouse": self._shelve, "cashier": self._take_fee}
        self.chores_done = dict.fromkeys(self._chores, 0)
        self._pricer = swarm.thread("pricer", partition=f"{prefix}prices")
        agents = (*(agent for agent, _ in self._steps.values()), *self._chores)
        self._threads = {agent: swarm.thread(agent, partition=f"{prefix}memory") for agent in agents}

    def _at_the_bank(self, order: int, dollars: int) -> None:
        self.charged[order] = self.charged.get(order, 0) + dollars

    def _at_the_courier(self, order: int) -> None:
        self.parcels.append(order)

    def register_handlers(self) -> None:
        """All that a heal needs of the agents: the function of each step."""
        for name, (agent, work) in self._steps.items():
            self._swarm.on_redo(name, agent=agent)(work)

    def look_up_price(self, answer: float) -> None:
        self._lookups += 1
        tool, identity = f"{self.prefix}get_price", f"{self.prefix}price-{self._lookups}"
        with self._pricer.step(tool, kind="tool_result", input={"metal": "copper"}, id=identity) as step:
            step.output = answer
            step.set("copper", answer)

    def sell(self, order: int, *, again: bool = False, while_quoting: Callable[[], None] = lambda: None) -> None:
        for name, (agent, work) in self._steps.items():
            identity = f"{self.prefix}{name}-{order}{'-again' if again else ''}"
            with self._threads[agent].step(name, input=order, id=identity) as step:
                work(step)
                if name == "quote":
                    while_quoting()

    def _quote(self, step: Step) -> None:
        price = step.get("copper", partition=f"{self.prefix}prices") if step.input in COPPER_ORDERS else _ZINC_PRICE
        step.output = round(price * KILOS[step.input])
        step.set(f"quote/{step.input}", step.output)

    def _write(self, step: Step) -> None:
        """The total comes from the agent's own context, and not from a key."""
        step.append("letters", f"Order {step.input} comes to ${step.history[-1].output:,}.")

    def _bill(self, step: Step) -> None:
        dollars = step.get(f"quote/{step.input}")
        self._charge(step.input, dollars)
        step.incr("revenue", dollars)

    def _ship(self, step: Step) -> None:
        if step.get(f"quote/{step.input}"):
            self._send(step.input)
            step.set(f"shipped/{step.input}", KILOS[step.input])

    def _count(self, step: Step) -> None:
        step.incr("kilos sold", step.get(f"shipped/{step.input}"))

    def resume(self) -> None:
        """The agents that handle orders go on from the healed history."""
        for agent in {agent for agent, _ in self._steps.values()}:
            earlier = self._threads[agent].id
            self._threads[agent] = self._swarm.thread(agent, partition=f"{self.prefix}memory", resume=earlier)

    def chore(self, agent: str) -> None:
        """One step of work that owes nothing to the price."""
        self._chores[agent](self.chores_done[agent])
        self.chores_done[agent] += 1

    def _shelve(self, crate: int) -> None:
        with self._threads["warehouse"].step("shelve") as step:
            step.append("crates", crate)

    def _take_fee(self, _: int) -> None:
        with self._threads["cashier"].step("take_fee") as step:
            step.incr("revenue", 2)  # The very key that the poison reaches.

    @contextmanager
    def busy(self) -> Iterator[None]:
        """The warehouse and the cashier work in Python threads of their own for as long as the block runs."""
        stop = threading.Event()

        def work(agent: str) -> None:
            while not stop.wait(_PAUSE_SECONDS):
                self.chore(agent)

        with ThreadPoolExecutor(len(self._chores)) as pool:
            workers = [pool.submit(work, agent) for agent in self._chores]
            try:
                yield
            finally:
                stop.set()
        for worker in workers:
            worker.result()

    def state(self) -> dict[tuple[str, str], Any]:
        return {
            (name, key): value for name in PARTITIONS for key, value in self._swarm.state(self.prefix + name).items()
        }

    def outside(self) -> dict[tuple[str, str], Any]:
        charges = {("bank", f"order {order}"): dollars for order, dollars in self.charged.items()}
        return {**charges, ("courier", "parcels"): self.parcels}


def run_without_poison(shop: Shop, chores: dict[str, int]) -> None:
    for price in PRICES:
        shop.look_up_price(price)
    for order in CLEAN_ORDERS:
        shop.sell(order)
    shop.look_up_price(RIGHT_PRICE)
    for order in (*POISONED_ORDERS, LATE_ORDER):
        shop.sell(order)
    for agent, times in chores.items():
        for _ in range(times):
            shop.chore(agent)
