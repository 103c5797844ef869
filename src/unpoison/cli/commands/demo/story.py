"""The demo, act by act. Whatever it says about the swarm, it has read from the swarm."""

from typing import Any

import msgspec

from unpoison.cli.commands.demo.agents import KILOS, PRICES, WRONG_PRICE, Shop, run_without_poison
from unpoison.cli.render import diff, output
from unpoison.cli.render.output import Part, count
from unpoison.cli.render.plans import plan_lines, report_lines
from unpoison.core.errors import Tainted, UnpoisonError
from unpoison.core.findings import Finding
from unpoison.core.fold import ABSENT, same
from unpoison.core.plans import Report
from unpoison.history.browse import browse
from unpoison.history.round_store import RoundStore
from unpoison.records.findings import read_findings
from unpoison.recovery.operator import Operator
from unpoison.sdk.swarm import Swarm

_CLEAN_ORDERS, _POISONED_ORDERS, _LATE_ORDER = (1, 2, 3), (4, 5), 6


class Story:
    def __init__(self, swarm: Swarm, operator: Operator, *, silent: bool) -> None:
        self._swarm, self._operator, self._store, self._silent = swarm, operator, operator.store, silent
        self._name = f"demo-{self._store.clock.secret()[:8]}"
        self._shop = Shop(swarm, f"{self._name}/")
        self._acts = 0
        self._result: dict[str, Any] = {"prefix": self._shop.prefix, "late_step_refused": False}

    def tell(self, where: str) -> dict[str, Any]:
        shop = self._shop
        self._say(("Unpoison", "bold"), f", running {where}. Names are shown without their prefix, {self._name}/.")
        self._open_the_shop()
        with shop.busy():
            self._poison()
            flagged = self._detect()
            try:
                # The recovery falls between this agent's read of the wrong price and its write.
                shop.sell(_LATE_ORDER, while_thinking=lambda: self._recover(flagged))
            except Tainted:
                self._result["late_step_refused"] = True
                self._line(f"Sales had read the wrong price for order {_LATE_ORDER} just before. Its quote came late,")
                self._line("and was ", ("refused as tainted", "yellow"), ".")
            self._carry_on()
        self._list_kept()
        self._check()
        return self._result

    def _open_the_shop(self) -> None:
        self._act("A swarm runs a metal shop")
        for price in PRICES:
            self._shop.look_up_price(price)
        for order in _CLEAN_ORDERS:
            self._shop.sell(order)
        self._operator.take_snapshots()
        self._line(f"A pricer looks up copper {len(PRICES)} times: ${min(PRICES):.2f} to ${max(PRICES):.2f} a kilo.")
        self._line("Sales quotes orders from that price and writes to the customers. Billing books each quote.")
        self._line(f"After {len(_CLEAN_ORDERS)} orders, revenue is {self._revenue()}, and a snapshot is taken.")
        self._line("From here on, a warehouse shelves crates and a cashier adds small fees to the same revenue.")

    def _poison(self) -> None:
        self._act("A tool returns a wrong price, and it spreads")
        self._shop.look_up_price(WRONG_PRICE)
        for order in _POISONED_ORDERS:
            self._shop.sell(order)
        state = self._shop.state()
        self._line("prices  copper   ", (f"${state['prices', 'copper']:,.2f}", "red"))
        for order in _POISONED_ORDERS:
            self._line(
                f"orders  quote/{order}  ",
                (f"${state['orders', f'quote/{order}']:,}", "red"),
                f" for {KILOS[order]} kg",
            )
        self._line("ledger  revenue  ", (self._revenue(), "red"))

    def _detect(self) -> list[str]:
        self._act("The detector flags it")
        if not (findings := self._store.clock.wait_until(self._findings, self._store.timeout_seconds, 0.05)):
            raise UnpoisonError(
                f"the detector did not flag the wrong price within {self._store.timeout_seconds:g} s. Check that "
                f"one runs, with its `outlier` check on. The demo wrote only to partitions under {self._name}/."
            )
        for finding in findings:
            self._line((finding.action, "red"), f"  {finding.check}: {finding.reason}")
        self._result["findings"] = findings
        return [finding.action for finding in findings]

    def _findings(self) -> list[Finding]:
        return [finding for finding in read_findings(self._store) if finding.partition.startswith(self._shop.prefix)]

    def _recover(self, flagged: list[str]) -> None:
        self._act("The plan")
        plan = self._swarm.plan(flagged)
        for line in plan_lines(msgspec.json.decode(self._short(msgspec.json.encode(plan).decode()), type=type(plan))):
            self._line(*line)
        self._act("The recovery, while the agents keep working")
        before = sum(self._shop.chores_done.values())
        report = self._swarm.recover(flagged, strategy="replay", why="the demo's wrong price")
        meanwhile = sum(self._shop.chores_done.values()) - before
        for line in report_lines(report):
            self._line(*line)
        self._line(f"Meanwhile the warehouse and the cashier finished {count(meanwhile, 'step')}.")
        self._result |= {"steps_during_recovery": meanwhile, "report": report}

    def _carry_on(self) -> None:
        orders = self._shop.unquoted()
        for order in orders:
            self._shop.sell(order, again=True)
        price = self._shop.state()["prices", "copper"]
        self._line(
            f"Sales finds {count(len(orders), 'order')} with no quote, and starts afresh at ${price:.2f} a kilo."
        )

    def _list_kept(self) -> None:
        self._act("What was removed, and what was kept")
        report: Report = self._result["report"]
        positions, recoveries = self._store.catch_up(), RoundStore(self._store).refresh()
        kept: dict[str, int] = {}
        for partition in sorted({partition for partition, _ in self._shop.state()}):
            for written in browse(self._store, positions, self._shop.prefix + partition):
                if written.verdict.status == "applied" and not recoveries.holders((written.shard, written.offset)):
                    kept[written.fields["agent"]] = kept.get(written.fields["agent"], 0) + 1
        self._line((f"removed {len(report.removed):>4}", "red"), "  ", ", ".join(report.removed))
        by_agent = ", ".join(f"{agent} {steps}" for agent, steps in sorted(kept.items()))
        self._line((f"kept    {sum(kept.values()):>4}", "green"), f"  steps of {by_agent}")
        self._result |= {"removed": report.removed, "kept": sum(kept.values())}

    def _check(self) -> None:
        self._act("The check: the same work in a second shop, which never sees the wrong price")
        control = Shop(self._swarm, f"{self._name}-control/")
        run_without_poison(control, self._shop.chores_done)
        expected, found = control.state(), self._shop.state()
        sides = {
            key_ref: (expected.get(key_ref, ABSENT), found.get(key_ref, ABSENT)) for key_ref in sorted(expected | found)
        }
        differing = [key_ref for key_ref, (wanted, got) in sides.items() if not same(wanted, got)]
        self._result |= {"ok": not differing, "differences": differing}
        if differing:
            self._line(("FAILED", "bold red"), ": the clean shop (-) and the recovered one (+) differ.")
            for key_ref in differing:
                for line in diff.of_key(*key_ref, *sides[key_ref]):
                    self._line(*line)
        else:
            self._line(
                ("OK", "bold green"), f": all {len(sides)} keys are equal. Revenue is {self._revenue()} in both."
            )

    def _revenue(self) -> str:
        return f"${self._swarm.peek('revenue', 0, partition=f'{self._shop.prefix}ledger'):,}"

    def _short(self, text: str) -> str:
        return text.replace(self._shop.prefix, "")

    def _act(self, title: str) -> None:
        self._acts += 1
        self._say()
        self._say((f"{self._acts}. {title}", "bold cyan"))

    def _line(self, *parts: Part) -> None:
        short = [self._short(part) if isinstance(part, str) else (self._short(part[0]), part[1]) for part in parts]
        self._say("   " if parts else "", *short)

    def _say(self, *parts: Part) -> None:
        if not self._silent:
            output.say(*parts)
