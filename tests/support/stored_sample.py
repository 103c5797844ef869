"""Makes an embedded folder that holds every stored format: `python -m support.stored_sample data/stored-N.zip`.

Add a sample when a format gets a new version. Never make an old one again: it stands for what users have.
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypedDict
from unittest.mock import patch

import msgspec
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

import unpoison
from support.shop import Shop
from support.worlds import action, eventually
from unpoison.client import admin
from unpoison.core.progress import quiet
from unpoison.history import round_parts
from unpoison.history.round_store import RoundStore
from unpoison.langgraph import attach
from unpoison.records import approvals
from unpoison.records.findings import read_cases
from unpoison.storage.clock import Clock

WINDOW = 1000
THREAD = {"configurable": {"thread_id": "sample"}}


def outline(attempt):
    return {"topic": attempt.goal}


class Topic(TypedDict):
    topic: str


def graph(swarm):
    def remember(state):
        get_store().put(("notes",), "first", {"topic": state["topic"]})

    builder = StateGraph(Topic).add_node(remember).add_edge(START, "remember")
    return attach(builder.compile(checkpointer=InMemorySaver(), store=InMemoryStore()), swarm)


def send(swarm, name, **fields):
    return admin.send(swarm._store, {**swarm._operator.signature(), "by": "sample", "command": name, **fields}, quiet)


def shop_of(swarm):
    """Its steps work in partitions of their own, and find there the rate that their input names."""
    shop = Shop(swarm)
    shop.teach("order", lambda step: step.append("orders", [step.get(step.input), shop.pay(step.id, 5)]))
    shop.teach("look", lambda step: step.set("has rate", step.get(step.input) is not None))
    return shop


def amend_before_pruning(swarm):
    swarm.publish(
        [action("ancient", "pruned", ("append", "log", "wrong")), action("next", "pruned", ("append", "log", 1))]
    )
    amend = {"id": "ancient", "ops": [{"op": "append", "key": "log", "value": "right"}]}
    send(swarm, "recover", id="pruned", actions=["ancient"], amend=[amend])


def keep_and_heal(swarm):
    shop, clerk = shop_of(swarm), swarm.thread("healed")
    swarm.publish(
        [action("doubted", "kept", ("set", "a", 1)), action("vouched", "kept", ("set", "b", 2), parents=["doubted"])]
    )
    send(swarm, "recover", id="keeping", actions=["doubted"], keep=["vouched"])

    swarm.publish([action("wrong", "healed", ("set", "eur", 110))])
    shop.do("order", "amended", "eur", clerk, "healed")
    shop.do("look", "same", "eur", clerk, "healed")
    with patch.object(round_parts, "PART_ITEMS", 2):
        swarm.heal(["wrong"], correct={"wrong": 1.1})
    shop.do("order", "resumed", "eur", swarm.thread("healed", resume=clerk.id), "healed")
    send(swarm, "snapshot")

    # A heal that is refused at its last step leaves its rehearsals and its decisions.
    swarm.publish([action("waiting", "unhealed", ("set", "usd", 90))])
    shop.do("order", "rehearsed", "usd", partition="unhealed")
    with swarm.thread("unhealed").step("has no handler") as step:
        step.set("note", step.get("usd"))
    with pytest.raises(unpoison.Refused, match="more than the 0 allowed"):
        swarm.heal(["waiting"], correct={"waiting": 0.9}, max_removed=0)


def fill(swarm, skip):
    store, command = swarm._store, partial(send, swarm)
    swarm.publish(action(f"old{n}", f"p{n % 10}", ("incr", "n", 1), ("append", "log", n)) for n in range(100))
    eventually(lambda: skip(WINDOW / 2) or min(RoundStore(store).refresh().horizon) > 0)
    swarm.publish(
        [
            action("price", "rates", ("set", "eur", 110), ("set", "exact", 2**80)),
            action("quote", "acme", ("merge", "quote", {"eur": 110}), reads=[{"partition": "rates", "key": "eur"}]),
            action("large", "files", ("set", "large", "x" * 300_000), ("set", "large", "small again")),
            action("wide", "wide", *(("set", f"k{n}", n) for n in range(1100))),
            action("bad", "acme", ("explode", "k", 1)),
        ]
    )
    command("snapshot")
    command("recover", id="undone", actions=["quote"])
    command("undo", recovery="undone")
    command("recover", id="standing", actions=["wide"], compensate="hold")
    command("failed", recovery="standing")
    command("dismiss", finding=command("flag", action="quote")["finding"])
    with swarm.thread("clerk").step(id="mail") as step:
        step.set("receipt", swarm.effect(key=lambda: "email", name="email")(lambda: b"sent")())
    thread = swarm.thread("traveller")
    with suppress(KeyError), thread.saga("trip"), thread.step():
        raise KeyError
    swarm.workflow("essay", [outline], goal="tides")
    request = approvals.Request(id="request", kind="step", agent="a", name=None, until=store.clock.now() + 100)
    swarm.publish([action("ask", "$unpoison/approvals", ("set", "request", msgspec.to_builtins(request)))])
    command("approve", request="request")
    swarm.publish([action("tail", "p0", ("incr", "n", 1))])


def main(target):
    os.environ.update(LOGNAME="sample", UNPOISON_SHARDS="2", UNPOISON_RETENTION_SECONDS=str(WINDOW))
    now, skipped = Clock.now, [-20.0 * WINDOW * 100]
    Clock.now = lambda clock: now(clock) + sum(skipped)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "config.toml"
        config.write_text('[policy.outlier]\naction = "quarantine"\n')
        os.environ["UNPOISON_CONFIG"] = str(config)
        with unpoison.connect(dir=folder) as swarm:
            amend_before_pruning(swarm)
            fill(swarm, skipped.append)
            keep_and_heal(swarm)
            attached = graph(swarm)
            for _ in range(2):  # The second run takes up the first.
                attached.invoke({"topic": "tides"}, THREAD)
            read_cases(swarm._store)  # Waits for the detector, whose checkpoint is then stored.
        for lock in Path(folder).glob("*.lock"):
            lock.unlink()
        shutil.make_archive(target.removesuffix(".zip"), "zip", folder)


if __name__ == "__main__":
    main(sys.argv[1])
