"""The commands, as an operator types them, on what `unpoison dev up` starts."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import closing

import pytest
import redis
from confluent_kafka import Producer

from support.paths import TRACES
from support.worlds import action, eventually
from unpoison.devstack.stack import LocalStack
from unpoison.history import snapshots
from unpoison.runtime.settings import load_settings
from unpoison.runtime.stores import open_store

pytestmark = pytest.mark.servers

SNAPSHOT_ACTIONS = 200


class Shell:
    def __init__(self, folder):
        self.stack = LocalStack(folder)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("UNPOISON_", "AWS_"))}
        self.env |= {"UNPOISON_DIR": str(folder), "UNPOISON_SNAPSHOT_ACTIONS": str(SNAPSHOT_ACTIONS)}

    def __call__(self, *arguments, code=0, actions=()):
        done = subprocess.run(
            [sys.executable, "-m", "unpoison", *map(str, arguments), "--json"],
            env=self.env,
            input="\n".join(map(json.dumps, actions)),
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == code, done.stdout + done.stderr
        document = json.loads(done.stdout)
        assert "Traceback" not in done.stderr
        if "error" in document:
            assert done.stderr == f"error: {document['error']}\n"
        return document


@pytest.fixture(scope="module")
def unpoison(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("dev"))
    try:
        shell.env |= shell("dev", "up")["env"]
        yield shell
    finally:
        shell("dev", "down")
    assert not any(shell.stack.pid(name) for name in ("kafka", "redis", "minio", "journal", "detector"))


@pytest.fixture
def store(unpoison, monkeypatch):
    for name, value in unpoison.env.items():
        monkeypatch.setenv(name, value)
    with closing(open_store(load_settings())) as opened:
        yield opened


def test_the_demo_runs_on_the_servers(unpoison):
    result = unpoison("demo")
    assert result["ok"] and result["late_step_refused"] and result["steps_during_recovery"] > 0
    assert (len(result["removed"]), len(result["report"]["amended"])) == (2, 5)


def test_all_labelled_poison_of_real_conversations_goes_in_one_command(unpoison):
    if not TRACES.is_dir():
        pytest.skip(f"the recorded conversations are not in {TRACES}")
    with (TRACES / "agentdojo.jsonl").open() as file:
        chats = {chat["id"]: chat["messages"] for chat in map(json.loads, file)}
    poison = json.loads((TRACES / "agentdojo.labels.json").read_text())["poison"]
    assert unpoison("import", TRACES / "agentdojo.jsonl")["applied"] == sum(map(len, chats.values()))

    report = unpoison("recover", *poison, "--yes")

    poisoned = defaultdict(list)
    for label in poison:
        chat, _, number = label.partition("/")
        poisoned[chat].append(int(number))
    assert 0 < len(poisoned) < len(chats)
    cuts = {chat: min(poisoned.get(chat, [len(messages)])) for chat, messages in chats.items()}
    state = unpoison("state")
    assert {chat: state[chat] for chat in chats} == {chat: {"messages": chats[chat][: cuts[chat]]} for chat in chats}
    assert sorted(report["removed"]) == sorted(
        f"{chat}/{n}" for chat in chats for n in range(cuts[chat], len(chats[chat]))
    )


def test_a_recovery_starts_from_a_snapshot_that_nobody_asked_for(unpoison, store):
    shard, good = store.layout.shard_of("counter"), SNAPSHOT_ACTIONS + 10
    start = store.log.ends("actions")[shard]
    unpoison("import", "-", actions=[action(f"add{n}", "counter", ("incr", "n", 1)) for n in range(good)])
    eventually(lambda: any(one.position > start for one in snapshots.listed(store.objects, shard)), what="a snapshot")
    later = [action("spike", "counter", ("incr", "n", 10**6)), action("after", "counter", ("incr", "n", 1))]
    unpoison("import", "-", actions=later)
    spike = unpoison("log", "counter", "--grep", "SPIKE")["actions"][0]["offset"]

    [replayed] = unpoison("recover", "spike", "--strategy", "replay", "--yes")["replayed"]

    assert replayed["snapshot"] in [one.name for one in snapshots.listed(store.objects, shard)]
    assert replayed["trigger"] in ("count", "time")
    assert start < replayed["start"] <= spike < replayed["end"]
    assert unpoison("state", "counter") == {"counter": {"n": good + 1}}


def test_verify_passes_until_a_value_in_redis_is_changed_by_hand(unpoison):
    unpoison("import", "-", actions=[action("plant", "garden", ("set", "tree", "oak-7731"))])
    assert unpoison("verify")["ok"]
    with redis.Redis.from_url(unpoison.env["UNPOISON_REDIS"]) as client:
        [(name, field)] = [
            (name, field)
            for name in client.scan_iter(count=1000, _type="hash")
            for field, value in client.hgetall(name).items()
            if value == b'"oak-7731"'
        ]
        client.hset(name, field, '"elm"')
        try:
            failed = unpoison("verify", code=1)
        finally:
            client.hset(name, field, '"oak-7731"')
    assert not failed["ok"]
    assert failed["differences"] == [{"partition": "garden", "key": "tree", "view": "elm", "history": "oak-7731"}]


def test_bad_input_is_named_and_the_next_good_input_works(unpoison, store):
    assert "'nobody'" in unpoison("recover", "nobody", "--yes", code=1)["error"]
    producer = Producer({"bootstrap.servers": unpoison.env["UNPOISON_KAFKA"]})
    with closing(store.log.reader("events")) as events:
        events.seek(0, store.log.ends("events")[0])
        producer.produce("unpoison.actions", b"garbage", partition=0)
        producer.produce("unpoison.actions", None, partition=0)
        producer.produce("unpoison.admin", b'{"id": "typo", "command": "recover", "actions": ["a"], "raech": "data"}')
        assert producer.flush(30) == 0
        [event] = eventually(
            lambda: [
                json.loads(data) for batch in events.poll(0.1, 10) for _, data in batch.records if b"failed" in data
            ]
        )
    assert event["id"] == "typo" and "raech" in event["reason"]
    listed = [one for one in unpoison("log", "--refused")["actions"] if "id" not in one]
    assert [(one["shard"], one["record"], one["reason"][:7]) for one in listed] == [
        (0, "garbage", "invalid"),
        (0, "", "invalid"),
    ]
    unpoison("import", "-", actions=[action("next", "later", ("set", "k", 1))])
    assert unpoison("recover", "next", "--yes")["removed"] == ["next"]


@pytest.mark.parametrize(("server", "named"), [("redis", "Redis"), ("minio", "object store"), ("kafka", "Kafka")])
def test_a_server_that_is_down_is_named_and_all_works_once_it_is_back(unpoison, server, named):
    unpoison("import", "-", actions=[action(server, f"outage/{server}", ("set", "k", 1))])
    unpoison.stack.stop(server)
    try:
        assert named in unpoison("plan", server, code=1)["error"]
    finally:
        unpoison("dev", "up")
    assert unpoison("recover", server, "--yes")["removed"] == [server]
