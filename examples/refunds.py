"""A wrong price causes wrong refunds. A recovery reverses those, and a redo pays the right sums with no second email."""

import secrets

from outside import Client, serving

import unpoison

CENTS = {"kettle": 2500, "lamp": 1200}
ORDERS = {"ada": "kettle", "ben": "lamp", "cy": "kettle", "dee": "lamp", "eve": "lamp"}


class Shop:
    """`name` keeps one run's partitions and business keys apart from another's."""

    def __init__(self, swarm, client, name, timeout=30):
        self.swarm, self.name, self.poison = swarm, name, f"{name}-lamp"

        @swarm.effect(
            key=lambda order, cents: f"{name}/refund/{order}",
            undo=lambda record: client.send("reversals", record.idempotency_key, refund=record.output["number"]),
            check=lambda record: client.find("refunds", record.idempotency_key),
            timeout=timeout,
        )
        def refund(order, cents, idempotency_key):
            return client.send("refunds", idempotency_key, order=order, cents=cents)

        @swarm.effect(
            key=lambda order: f"{name}/email/{order}",
            check=lambda record: client.find("emails", record.idempotency_key),
            timeout=timeout,
        )
        def email(order, idempotency_key):
            return client.send("emails", idempotency_key, order=order)

        @swarm.on_redo("take_back")
        def take_back(step):
            order = step.input["order"]
            receipt = refund(order, step.get(step.input["item"], partition=f"{name}/prices"))
            email(order)
            step.set(order, receipt["cents"])

        self.take_back = take_back

    def fetch_prices(self):
        """The lamp's price is a hundred times too high."""
        for item, cents in (CENTS | {"lamp": CENTS["lamp"] * 100}).items():
            with self.swarm.thread("feed", partition=f"{self.name}/prices").step(id=f"{self.name}-{item}") as step:
                step.set(item, cents)

    def serve(self, orders):
        for order, item in orders.items():
            clerk = self.swarm.thread("clerk", partition=f"{self.name}/refunded")
            with clerk.step("take_back", input={"order": order, "item": item}) as step:
                self.take_back(step)


def problems(shop, outside, orders, listed):
    """Judged by the outside world's own books. `listed` are the orders whose emails the recovery reported."""
    refunds, reversals, emails = (list(outside.done[kind].values()) for kind in ("refunds", "reversals", "emails"))
    right = {order: CENTS[item] for order, item in orders.items()}
    wrong = [refund["number"] for refund in refunds if refund["cents"] != right[refund["order"]]]
    standing = sorted((refund["order"], refund["cents"]) for refund in refunds if refund["number"] not in wrong)
    promises = {
        "each wrong refund is reversed once, and no other": sorted(one["refund"] for one in reversals) == wrong,
        "each order has one refund of the right sum": standing == sorted(right.items()),
        "no refund was sent twice": outside.calls["refunds"] == len(refunds),
        "each order has one email": sorted(email["order"] for email in emails) == sorted(orders),
        "no email was sent twice": outside.calls["emails"] == len(emails),
        "only tainted emails are listed": all(orders[order] == "lamp" for order in listed),
        "the state agrees with the bank": shop.swarm.state(f"{shop.name}/refunded") == right,
    }
    return [promise for promise, kept in promises.items() if not kept]


def main():
    with serving() as outside, unpoison.connect() as swarm:
        shop = Shop(swarm, Client(outside.server_port), f"shop-{secrets.token_hex(4)}")
        shop.fetch_prices()
        shop.serve(ORDERS)
        print("refunded:", swarm.state(f"{shop.name}/refunded"))

        report = swarm.recover([shop.poison], why="the lamp's price is wrong")
        listed = sorted(record.input["order"] for record in report.effects if not record.reversible)
        print("reversed:", sorted(record.input["order"] for record in report.effects if record.status == "compensated"))
        print("emails that cannot be taken back:", listed)

        swarm.redo(report.recovery, correct={shop.poison: CENTS["lamp"]})
        print("redone:  ", swarm.state(f"{shop.name}/refunded"))
        print("calls:   ", dict(sorted(outside.calls.items())))

        broken = problems(shop, outside, ORDERS, listed)
        if listed != [order for order, item in ORDERS.items() if item == "lamp"]:
            broken.append("every tainted email is listed")
        if broken:
            raise SystemExit(f"Not true: {'; '.join(broken)}.")
        print("Each wrong refund was reversed once, the good ones stand, and no email was repeated.")


if __name__ == "__main__":
    main()
