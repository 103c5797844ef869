"""Poisoned histories that several tests start from."""

from support.worlds import action


def read(partition, key):
    return [{"partition": partition, "key": key}]


def busy_swarm(swarm, prefix=""):
    """The price has two derived steps, 12 more with context, and 20 more through a shared counter."""
    p = prefix
    actions = [
        action(f"{p}p", f"{p}rates", ("set", "eur", 110), agent="feed", name="fx", time="2026-03-01T12:00:00Z", cost=1),
        action(f"{p}q", f"{p}acme", ("set", "quote", 1), ("incr", "quotes", 1), reads=read(f"{p}rates", "eur"), cost=3),
        action(f"{p}c0", f"{p}chat", ("append", "notes", 'Ünïcode "hint"'), parents=[f"{p}q"]),
        *(action(f"{p}c{n}", f"{p}chat", ("append", "notes", n), follows=f"{p}c{n - 1}") for n in range(1, 13)),
        *(action(f"{p}w{n}", f"{p}w{n}", ("set", "k", n), reads=read(f"{p}acme", "quotes")) for n in range(20)),
        action(f"{p}later", f"{p}rates", ("set", "usd", 1), agent="feed", time="2026-03-01T14:00:00+01:00"),
    ]
    assert swarm.publish(actions).refused == []


def double(step):
    step.set("double", 2 * step.get("price", partition="rates"))


def count(step):
    step.incr("total", step.get("double", partition="a"))


def spread(swarm):
    """A poisoned price, a step that reads it, and a step that reads that one's work."""
    swarm.publish([action("p", "rates", ("set", "price", 500))])
    for handler, partition in ((double, "a"), (count, "b")):
        with swarm.thread("agent", partition=partition).step(handler.__name__, id=handler.__name__) as step:
            handler(step)
    return swarm.state()


def register(swarm, *handlers):
    for handler in handlers:
        swarm.on_redo(handler.__name__)(handler)


def counts(first, end):
    return [action(f"a{n}", "p", ("incr", "n", 1)) for n in range(first, end)]
