"""Random deterministic agents, which can be run with a wrong value and with the right one.

A step is a function of its input, of what it reads and of its thread's history. It chooses its later keys, its ops and
its output by what it has read, and most often by only a little of that, so that a wrong value changes some steps only.
"""

import json
import zlib
from random import Random

PARTITIONS = ("acme", "rates", "notes", "stock", "plans")
KEYS = ("a/0", "a/1", "a/2", "b/0", "b/1", "list", "count", "object")


def mix(*values):
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def work(step):
    dice, seen = Random(step.input["seed"]), 0
    for _ in range(dice.choice((0, 1, 1, 2, 3))):
        choice = mix(dice.random(), seen)
        partition, kind = PARTITIONS[choice % len(PARTITIONS)], dice.random()
        if kind < 0.15:
            found = step.get("eur", partition="rates")
        elif kind < 0.3:
            found = step.scan(("a/", "b/", "")[choice // 7 % 3], partition=partition)
        elif kind < 0.45:
            found = [(earlier.name, earlier.input, earlier.output) for earlier in step.history]
        else:
            found = step.get(KEYS[choice // 11 % len(KEYS)], partition=partition)
        seen = mix(seen, found) % dice.choice((1, 2, 3, 1000))
    for _ in range(dice.choice((0, 1, 1, 2))):
        choice = mix(dice.random(), seen)
        plain, value = KEYS[choice // 5 % 5], choice % 97
        match choice % 6:
            case 0 | 1:
                step.set(plain, value)
            case 2:
                step.delete(KEYS[choice // 13 % len(KEYS)])
            case 3:
                step.incr("count", value)
            case 4:
                step.append("list", value)
            case 5:
                step.merge("object", {plain: value % 4 or None})
    step.output = seen % dice.choice((1, 2, 50))


def play(swarm, seed, feeds, steps=40, agents=4):
    """`feeds` has the value of each step that sets the rate, which get the ids `feed-0` and so on.

    Returns each step's ops and output by its id.
    """
    dice, done = Random(seed), {}
    threads = [swarm.thread(f"agent-{number}") for number in range(agents)]
    feeding = dict(zip(sorted(dice.sample(range(2, steps // 2), len(feeds))), enumerate(feeds), strict=True))
    for number in range(steps):
        if number in feeding:
            index, value = feeding[number]
            thread = dice.choice([*threads, swarm.thread("feed")])
            with thread.step("fetch", partition="rates", id=f"feed-{index}") as step:
                step.set("eur", value)
                step.output = value
        else:
            given = {"seed": dice.getrandbits(40)}
            with dice.choice(threads).step(
                "work", partition=dice.choice(PARTITIONS), input=given, id=f"s{number}"
            ) as step:
                work(step)
        by_key = {}
        for op in step._ops:
            by_key.setdefault(op.key, []).append((op.op, op.value))
        done[step.id] = by_key, step.output
    return done
