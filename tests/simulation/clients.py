"""Those who use the swarm: agents, a reader, an operator, and someone who writes barriers of their own."""

import json
from contextlib import suppress

from support.model import REACHES
from unpoison.client import producer, reader
from unpoison.core.errors import Unavailable

PARTITIONS = ("acme", "rates", "notes", "stock", "plans")
KEYS = ("k", "n/a", "n/b")


def _read(process, prefix_share=0.3):
    run, random = process.run, process.run.random
    partition = random.choice(run.partitions)
    if random.random() < prefix_share:
        read = {"prefix": random.choice(("", "n/"))}
        token, found = reader.read_prefix(process.store, partition, read["prefix"])
    else:
        read = {"key": random.choice(KEYS)}
        token, data = reader.read_key(process.store, (partition, read["key"]))
        found = {read["key"]: data} if data else {}
    read |= {"partition": partition, "at": token}
    run.witness.reads.append((read, {key: json.loads(data) for key, data in found.items()}))
    return read


def _op(random, mark):
    op = random.choice(("set", "delete", "incr", "incr", "incr", "append", "append", "merge"))
    value = {"set": random.choice((mark, [mark])), "merge": {f"m{mark % 3}": mark}}.get(op, mark)
    key = {"incr": "n/a", "append": "n/b"}.get(op, "k") if random.random() < 0.7 else random.choice(KEYS)
    return {"op": op, "key": key} | ({} if op == "delete" else {"value": value})


def _action(process, number, old_reads):
    run, random = process.run, process.run.random
    action = {"id": f"{process.name}-{number}", "partition": random.choice(run.partitions), "agent": process.name}
    action["ops"] = [_op(random, random.randrange(1, 10**6)) for _ in range(random.choice((1, 1, 2, 3)))]
    if random.random() < 0.4:
        with suppress(Unavailable):
            old_reads.append(_read(process))
            action["reads"] = old_reads[-1:]
    elif old_reads and random.random() < 0.3:
        action["reads"] = [random.choice(old_reads)]
    if number and random.random() < 0.45:
        action["follows"] = f"{process.name}-{number - 1}"
    if run.witness.sent and random.random() < 0.25:
        action["parents"] = [random.choice(run.witness.sent)["id"]]
    elif not run.retention and random.random() < 0.05:
        action["parents"] = [f"{process.name}-{number + random.randint(1, 4)}"]  # It reaches the log later.
    if run.retention:
        # A recovery cannot reach an action that was pruned before what it names had come, so no link points ahead.
        judged = {earlier["id"] for earlier, _, _ in run.witness.heard}
        action["parents"] = [parent for parent in action.get("parents", ()) if parent in judged]
        if action.get("follows") not in judged:
            action.pop("follows", None)
    if random.random() < 0.04:
        action["ops"].append({"op": "unheard-of", "key": "k"})
    return action


def agent(process):
    run, random, old_reads = process.run, process.run.random, []
    for number in range(run.steps):
        action = _action(process, number, old_reads)
        run.witness.sent.append(action)
        run.scheduler.sleep(random.random() * 0.5)
        # Copies are recognised only as far back as history is kept, so with retention nothing is sent twice.
        _publish(process, action, retry=not run.retention)
        if not run.retention and random.random() < 0.1:
            _publish(process, random.choice(run.witness.sent), retry=True)


def _publish(process, action, retry):
    run, store = process.run, process.store
    record = store.layout.shard_of(action["partition"]), action["partition"], json.dumps(action).encode()
    with suppress(Unavailable):
        send = lambda: producer.send(store, record)  # noqa: E731
        ref = process.persist(send) if retry else send()
        run.witness.acknowledged.append(action)
        if run.random.random() < 0.7:
            run.witness.heard.append((action, ref, producer.verdict_of(store, ref)))


def observer(process):
    for _ in range(process.run.steps * 2):
        with suppress(Unavailable):
            _read(process, prefix_share=1)
        process.sleep(0.05, until=[process.run.random.randrange(process.store.layout.shards)])
        process.run.scheduler.sleep(process.run.random.random() * 0.3)


def operator(process):
    run, random, recoveries = process.run, process.run.random, []
    for number in range(random.randint(2, 5)):
        run.scheduler.sleep(random.random() * run.steps / 8)
        while not run.witness.acknowledged and run.scheduler.time < 30:
            process.sleep(0.3)
        command = {"id": f"c{number}", "strategy": random.choice(("replay", "rollback"))}
        if recoveries and random.random() < 0.3:
            command |= {"command": "undo", "recovery": random.choice(recoveries)}
        else:
            known = run.witness.acknowledged if run.witness.acknowledged and random.random() < 0.9 else run.witness.sent
            named = {random.choice(known[-12:])["id"] for _ in range(random.choice((1, 1, 2)))}
            command |= {"command": "recover", "actions": sorted(named), "reach": random.choice((*REACHES, "context"))}
            if random.random() < 0.2:
                command["max_removed"] = random.randint(1, 4)
            recoveries.append(command["id"])
        run.witness.commands[command["id"]] = command
        record = 0, None, json.dumps(command).encode()
        process.persist(lambda record=record: process.store.log.append("admin", [record]))


def forger(process):
    """Has an agent's rights: it reads the actions topic and writes to it."""
    run, random = process.run, process.run.random
    for _ in range(random.randint(0, 4)):
        run.scheduler.sleep(random.random() * run.steps / 6)
        shard = random.randrange(run.log.layout.shards)
        source = shard if random.random() < 0.8 else random.randrange(run.log.layout.shards)
        barriers = [record for record in run.log.records["actions"][source] if b'"barrier"' in record]
        if barriers and random.random() < 0.75:
            kind, record = "copied barrier", random.choice(barriers)
        else:
            kind, fields = "forged barrier", {"v": 1, "barrier": random.randint(1, 4), "proof": process.secret()}
            record = json.dumps(fields).encode()
        with suppress(Unavailable):
            process.store.log.append("actions", [(shard, None, record)])
            run.faults.fired[kind] += 1
