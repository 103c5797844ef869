"""Follows docs/guides/producers.md with plain Kafka and Redis clients, and an agent's rights in Redis."""

import json
import random
from contextlib import closing

import pytest
import redis
from confluent_kafka import Consumer, Producer, TopicPartition

from support.paths import code_blocks, manual_page
from support.worlds import action, eventually

FILES = {file: text for page in ("producers.md", "access.md") for _, file, text in code_blocks(manual_page(page))}


@pytest.mark.servers
def test_a_producer_with_no_sdk_reads_writes_recovers_and_is_refused_when_late(make_world):
    world = make_world("servers")
    name, kafka = world.name, {"bootstrap.servers": world.env["UNPOISON_KAFKA"]}
    owner = world.enter_context(redis.Redis.from_url(world.env["UNPOISON_REDIS"]))
    rights = next(line for line in FILES["redis.acl"].splitlines() if line.startswith("user agent"))
    owner.execute_command("ACL", "SETUSER", name, *rights.replace("unpoison", name).split()[2:])
    world.callback(owner.acl_deluser, name)
    agent = redis.Redis.from_url(world.env["UNPOISON_REDIS"], username=name, password="AGENT_PASSWORD")
    world.enter_context(agent)
    fetch, get = (line.split() for line in FILES["calls.txt"].replace("unpoison", name).splitlines())
    script = agent.execute_command(*fetch)
    producer = Producer(kafka | {"partitioner": "murmur2_random", "acks": "all"})

    def call(*arguments):
        return json.loads(agent.eval(script, 0, *arguments))

    def send(topic, record, key=None):
        sent = []
        producer.produce(
            f"{name}.{topic}", json.dumps(record), key, on_delivery=lambda _, message: sent.append(message)
        )
        producer.flush(30)
        return sent[0].partition(), sent[0].offset()

    def publish(record):
        place = send("actions", record, record["partition"])
        eventually(lambda: call("verdict", *place)["status"] != "pending")
        return call("verdict", *place)

    def quote(identity, read):
        return json.loads(FILES["quote.json"].replace("<at>", read["at"])) | {"id": identity}

    assert publish(json.loads(FILES["rate.json"])) == {"status": "applied"}
    rate = call(*get[3:])
    assert rate["value"] == 109
    assert publish(quote("a2", rate)) == {"status": "applied"}
    assert publish(quote("a2", rate)) == {"status": "applied", "duplicate": True}

    chance = random.Random(0)
    for length in range(1, 21):
        partition = "".join(chance.choices('az:"é€😀', k=length))
        ops = ("append", 'k/"é', 2**70), ("set", "k/null", None), ("incr", "k/null", 1), ("set", "other", 1)
        assert len(publish(action(partition, partition, *ops))["misfits"]) == 1
        assert call("scan", partition, "k/")["values"] == {'k/"é': [2**70], "k/null": None}
    for wrong in ([], ["get", "rates"], ["verdict", 99, 0], ["verdict", 0, "x"]):
        with pytest.raises(redis.ResponseError, match=r"^USAGE"):
            call(*wrong)
    view = owner.hget(fetch[1], "view")
    owner.hset(fetch[1], "view", "that of another release")
    with pytest.raises(redis.ResponseError, match=r"^STALE"):
        call(*get[3:])
    owner.hset(fetch[1], "view", view)

    events = world.enter_context(closing(Consumer(kafka | {"group.id": f"{name}.reader", "enable.auto.commit": False})))
    end = events.get_watermark_offsets(TopicPartition(f"{name}.events", 0), 30)[1]
    events.assign([TopicPartition(f"{name}.events", 0, end)])
    send("admin", json.loads(FILES["recover.json"]))

    def ending():
        event = json.loads(message.value()) if (message := events.poll(0.1)) else {}
        return event.get("id") == "inc-42" and event["status"] != "running" and event

    assert sorted(eventually(ending)["removed"]) == ["a1", "a2"]
    repaired = call(*get[3:])
    assert "value" not in repaired
    assert call("scan", "acme", "")["values"] == {}
    assert publish(quote("fresh", repaired)) == {"status": "applied"}
    late = publish(quote("late", rate))
    assert (late["status"], late["reason"]) == ("refused", "tainted")
