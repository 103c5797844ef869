"""Correct a wrong price, and redo only the steps that were built on it."""

import tempfile
from collections import Counter

import unpoison

ORDERS = {"acme": 3, "bolt": 10, "cobalt": 4}
runs = Counter()


def quote(step):
    runs["quote"] += 1
    step.set("quote", step.input["quantity"] * step.get("widget", partition="prices"))


def invoice(step):
    runs["invoice"] += 1
    amount = step.get("quote", partition=step.input["customer"])
    step.set(f"invoice/{step.input['customer']}", amount)
    step.incr("revenue", amount)


def ship_sample(step):
    runs["ship_sample"] += 1
    step.incr("revenue", 1)


def trade(swarm, price):
    with swarm.thread("feed", partition="prices").step("fetch") as fetch:
        fetch.set("widget", price)
    for customer, quantity in ORDERS.items():
        with swarm.thread("sales", partition=customer).step("quote", input={"quantity": quantity}) as step:
            quote(step)
        with swarm.thread("billing", partition="books").step("invoice", input={"customer": customer}) as step:
            invoice(step)
        with swarm.thread("support", partition="books").step("ship_sample") as step:
            ship_sample(step)
    return fetch.id


def main():
    with tempfile.TemporaryDirectory() as folder, unpoison.connect(dir=folder) as swarm:
        trade(swarm, price=12)
        right = swarm.state()

    with unpoison.connect() as swarm:
        for handler in (quote, invoice, ship_sample):
            swarm.on_redo(handler.__name__)(handler)
        poison = trade(swarm, price=1200)
        print("poisoned:", swarm.state("books"))

        runs.clear()
        report = swarm.recover([poison], why="the feed sent cents")
        swarm.redo(report.recovery, correct={poison: 12})
        print("redone:  ", swarm.state("books"))
        print("ran again:", dict(sorted(runs.items())))

        if {partition: swarm.state(partition) for partition in right} != right:
            raise SystemExit(f"the state differs from that of a run with the right price: {right}")
        print("The state equals that of a run that had the right price from the start.")


if __name__ == "__main__":
    main()
