"""The demo's swarm: scripted agents that run a metal shop. They use the SDK as any agent would."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from unpoison.sdk.swarm import Swarm

PARTITIONS = ("prices", "orders", "ledger", "warehouse")
PRICES = tuple(round(9.2 + (day * 7 % 11) * 0.03, 2) for day in range(30))
WRONG_PRICE = 941.0
KILOS = {1: 40, 2: 15, 3: 120, 4: 60, 5: 25, 6: 80}
"""Of each order."""

_PAUSE_SECONDS = 0.01


class Shop:
    """Every partition, id and tool name starts with `prefix`, so that many shops can share one swarm."""

    def __init__(self, swarm: Swarm, prefix: str) -> None:
        self.prefix = prefix
        self._swarm = swarm
        self._pricer = swarm.thread("pricer", partition=f"{prefix}prices")
        self._lookups = 0
        self._chores = {"warehouse": self._shelve, "cashier": self._take_fee}
        self._threads = {
            "warehouse": swarm.thread("warehouse", partition=f"{prefix}warehouse"),
            "cashier": swarm.thread("cashier", partition=f"{prefix}ledger"),
        }
        self.chores_done = dict.fromkeys(self._chores, 0)

    def look_up_price(self, answer: float) -> str:
        self._lookups += 1
        tool, identity = f"{self.prefix}get_price", f"{self.prefix}price-{self._lookups}"
        with self._pricer.step(tool, kind="tool_result", input={"metal": "copper"}, id=identity) as step:
            step.output = {"usd_per_kg": answer}
            step.set("copper", answer)
        return step.id

    def sell(self, order: int, *, again: bool = False, while_thinking: Callable[[], None] = lambda: None) -> None:
        """Sales quotes the order and writes to the customer; billing books the quote."""
        prefix, suffix = self.prefix, f"{order}{'-again' if again else ''}"
        sales = self._swarm.thread("sales", partition=f"{prefix}orders")
        with sales.step("quote", id=f"{prefix}quote-{suffix}") as step:
            price = step.get("copper", partition=f"{prefix}prices")
            while_thinking()
            total = round(price * KILOS[order])
            step.set(f"quote/{order}", total)
        with sales.step("write", id=f"{prefix}letter-{suffix}") as step:
            step.append("letters", f"Order {order} comes to ${total:,}.")
        billing = self._swarm.thread("billing", partition=f"{prefix}ledger")
        with billing.step("book", id=f"{prefix}booking-{suffix}") as step:
            step.incr("revenue", step.get(f"quote/{order}", partition=f"{prefix}orders"))

    def unquoted(self) -> list[int]:
        quotes = self._swarm.state(f"{self.prefix}orders")
        return [order for order in KILOS if f"quote/{order}" not in quotes]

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


def run_without_poison(shop: Shop, chores: dict[str, int]) -> None:
    for price in PRICES:
        shop.look_up_price(price)
    for order in KILOS:
        shop.sell(order)
    for agent, times in chores.items():
        for _ in range(times):
            shop.chore(agent)
