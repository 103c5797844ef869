"""Plans over rare records, as another language's producer makes them."""

import json

import pytest

import unpoison
from support.worlds import action


@pytest.fixture
def swarm(tmp_path):
    with unpoison.connect(dir=tmp_path / "swarm") as swarm:
        yield swarm


def send(swarm, record, shard=None):
    store = swarm._store
    shard = store.layout.shard_of(json.loads(record)["partition"]) if shard is None else shard
    store.log.append("actions", [(shard, None, record.encode())])
    store.catch_up()


def test_no_recorded_cost_breaks_a_plan(swarm):
    swarm.publish([action("a", "p", cost=1.7e308), action("b", "p", cost=1.7e308, parents=["a"])])
    assert all(0 < price.expected < float("inf") for price in swarm.plan(["a"]).explanation.pricing.prices)


def test_an_action_that_was_first_misrouted_is_found_where_it_was_applied(swarm):
    record = json.dumps(action("a", "acme", ("set", "k", 1)))
    assert swarm._store.layout.shard_of("acme") > 0
    send(swarm, record, shard=0)
    send(swarm, record)
    assert swarm._operator.state_at(None, "a") == ("acme", {"k": 1})
    assert swarm.recover(["a"]).removed == ["a"]


def test_a_selector_sees_an_action_whose_unknown_field_cannot_be_decoded(swarm):
    fields = json.dumps(action("a", "p", input="x" * 3000, output="poison", time="2026-03-01T12:00:00Z"))
    send(swarm, fields[:-1] + ', "score": 1e999}')
    assert swarm.plan(select={"text": "poison", "since": "2026-03-01"}).removed == ["a"]
