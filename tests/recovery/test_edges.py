"""Rare records and commands, as another language's producer or a damaged store makes them."""

import json

import pytest

import unpoison
from support.worlds import action, eventually
from unpoison.client import admin
from unpoison.core.errors import HistoryGap
from unpoison.core.progress import quiet
from unpoison.history.segments import fetch
from unpoison.history.verify import Difference, verify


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


def test_a_rebuild_names_a_lost_blob_and_keeps_its_verdict(tmp_path):
    with unpoison.connect(dir=tmp_path) as swarm:
        swarm.publish([action("large", "p", ("set", "k", "x" * 300_000))])
        admin.send(swarm._store, {"id": "s", "command": "snapshot"}, quiet)
    (blob,) = tmp_path.glob("**/blobs/*")
    data = blob.read_bytes()
    for file in [blob, *tmp_path.glob("view*")]:
        file.unlink()
    with pytest.raises(HistoryGap, match=blob.name), unpoison.connect(dir=tmp_path) as swarm:
        swarm.state()
    assert not blob.exists()
    blob.write_bytes(data)
    with unpoison.connect(dir=tmp_path) as swarm:
        assert swarm.state() == {"p": {"k": "x" * 300_000}}


@pytest.mark.parametrize(
    "command",
    [{"id": "x" * 600_000, "command": "snapshot"}, {"id": "c", "command": "recover", "actions": ["\x7f" * 600_000]}],
    ids=["id", "action"],
)
def test_the_answer_to_a_huge_command_fits_in_a_record(swarm, command):
    log = swarm._store.log
    log.append("admin", [(0, None, json.dumps(command, ensure_ascii=False).encode())])

    def failures():
        batches = fetch(swarm._store, "events", 0, 0, log.ends("events")[0])
        return [data for batch in batches for _, data in batch.records if b'"failed"' in data]

    (event,) = eventually(failures)
    assert len(event) < 10_000


def test_verify_notices_a_key_that_prefix_reads_would_miss(swarm, monkeypatch):
    swarm.publish([action("a", "p", ("set", "hidden", 1), ("set", "shown", 2))])
    view = swarm._store.view
    scan = view.scan

    def without_hidden(*arguments):
        head, values = scan(*arguments)
        return head, {key_ref: data for key_ref, data in values.items() if key_ref[1] != "hidden"}

    monkeypatch.setattr(view, "scan", without_hidden)
    assert verify(swarm._store).differences == [Difference("p", "hidden", history=1)]
