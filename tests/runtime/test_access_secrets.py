"""Secrets stay out of messages, and what the redact hook takes out stays out of the history."""

import asyncio
import threading
import traceback

import pytest

import unpoison
from support.worlds import action, eventually
from unpoison.core.errors import Refused, UnpoisonError
from unpoison.devstack import ports
from unpoison.history import blobs
from unpoison.history.segments import fetch
from unpoison.records import approvals
from unpoison.runtime.access import kafka_access
from unpoison.runtime.settings import load_settings

SECRET = "hunter2"


@pytest.fixture
def address(monkeypatch):
    """Names servers on a port where nothing listens."""
    address = f"{ports.HOST}:{ports.free_port()}"
    monkeypatch.setenv("UNPOISON_KAFKA", address)
    monkeypatch.setenv("UNPOISON_REDIS", f"redis://user:{SECRET}@{address}")
    monkeypatch.setenv("UNPOISON_S3", "s3://bucket")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
    return address


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("UNPOISON_REDIS", "user:hunter2@{}"),
        ("UNPOISON_REDIS", "redis://user:hunter2"),
        ("UNPOISON_REDIS", "redis://user:hunter2/x@{}"),
        ("UNPOISON_REDIS", "redis://hunter2#x@{}"),
        ("UNPOISON_REDIS", "redis://user:1?hunter2@{}"),
        ("UNPOISON_REDIS", "redis://user:[hunter2]@{}"),
        ("UNPOISON_REDIS", "redis://{}?pasword=hunter2"),
        ("UNPOISON_REDIS", "redis://user:hunter2@{}?ssl_ca_certs=ca.pem"),
        ("UNPOISON_KAFKA", "user:hunter2@{}"),
        ("UNPOISON_KAFKA_PASSWORD", "hunter2"),
        ("UNPOISON_KAFKA_KEY_PASSWORD", "hunter2"),
        ("UNPOISON_KAFKA_SASL", "hunter2"),
        ("UNPOISON_S3", "s3://key:hunter2/x@bucket"),
        ("UNPOISON_S3", "http://key:hunter2@{}"),
        ("AWS_ENDPOINT_URL", "http://key:hunter2@{}"),
    ],
)
def test_a_malformed_setting_is_named_but_not_quoted(address, monkeypatch, name, value):
    monkeypatch.setenv(name, value.format(address))
    with pytest.raises(UnpoisonError, match=name.removesuffix("_KEY_PASSWORD")) as raised:
        unpoison.connect()
    assert "did not" not in str(raised.value), "it tried to connect"
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_no_repr_shows_a_password(address):
    settings = load_settings(
        kafka_sasl="PLAIN", kafka_user="me", kafka_password=SECRET, kafka_cert="c.pem", kafka_key_password=SECRET
    )
    assert kafka_access(settings).password == SECRET
    assert SECRET not in f"{settings!r} {settings} {settings.model_dump_json()} {kafka_access(settings)!r}"


def hide(value):
    if isinstance(value, dict):
        return {name: hide(item) for name, item in value.items()}
    if isinstance(value, list):
        return [hide(item) for item in value]
    return value.replace(SECRET, "***") if isinstance(value, str) else value


def stored(store):
    """Every record and every blob, as text."""
    records = [
        data
        for shard, end in enumerate(store.log.ends("actions"))
        for batch in fetch(store, "actions", shard, 0, end)
        for _, data in batch.records
    ]
    return b"\n".join(records + [blobs.fetch(store.objects, name) for name in store.objects.names("blobs")]).decode()


def test_redacted_values_reach_no_record_and_no_blob(embedded):
    with unpoison.connect(redact=hide) as swarm:
        undone = []

        @swarm.effect(key=lambda order, card: order, undo=lambda record: undone.append((record.input, record.output)))
        def charge(order, card):
            if order == "declined":
                raise ValueError(f"bad card {card}")
            return f"charged {card}"

        with swarm.thread("shop").step("pay", input=SECRET) as step:
            assert charge("o1", SECRET) == f"charged {SECRET}"
            with pytest.raises(ValueError, match=SECRET):
                charge("declined", SECRET)
            step.set("large", SECRET + "x" * 300_000)
            step.set("exact", [2**70, b"bytes"])
        assert swarm.publish([action("p", "bulk", ("set", "k", SECRET), output=SECRET * 200_000)]).applied == 1

        assert swarm.state() == {
            "shop": {"large": "***" + "x" * 300_000, "exact": [2**70, b"bytes"]},
            "bulk": {"k": "***"},
        }
        assert len(swarm._store.objects.names("blobs")) == 2
        assert "bad card ***" in stored(swarm._store)
        assert SECRET not in stored(swarm._store)
        swarm.recover([step.id])
        assert undone == [({"order": "o1", "card": "***"}, "charged ***")]


def test_a_request_for_approval_is_redacted(embedded):
    with unpoison.connect(redact=hide) as swarm:
        send = swarm.effect(key=lambda text: "mail", name="send", approval=120)(lambda text: None)

        def work():
            with swarm.thread("clerk").step("write", approval=120) as step:
                send(SECRET)
                step.set("k", SECRET)

        worker = threading.Thread(target=work)
        worker.start()
        seen = []
        for _ in range(2):
            (request,) = eventually(lambda: approvals.waiting(swarm._store))
            seen.append((request.input, [change.after for change in request.changes]))
            embedded.command("approve", request=request.id)
        worker.join(30)
        assert seen == [({"text": "***"}, []), (None, ["***"])]
        assert swarm.state("clerk") == {"k": "***"}
        assert SECRET not in stored(swarm._store)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda action: int(str(action)), "raised ValueError"),
        (lambda action: None, "returned a NoneType"),
        (lambda action: action | {"output": float("nan")}, "JSON cannot hold"),
        (lambda action: action | {"id": "other"}, "changed id"),
        (lambda action: action | {"parents": []}, "changed parents"),
        (lambda action: action["reads"].clear() or action, "changed reads"),
    ],
)
def test_a_hook_that_fails_or_drops_a_link_publishes_nothing(embedded, hook, message):
    with unpoison.connect(redact=hook) as swarm:
        calls = []
        send = swarm.effect(key=lambda text: "mail", name="send")(lambda text: calls.append(text))

        def work(then):
            with swarm.thread("a").step("s", input=SECRET * 50_000) as step:
                step.uses("earlier")
                step.get("k", default=None)
                then(SECRET)

        for then in (len, send):
            with pytest.raises(Refused, match=message) as raised:
                work(then)
            assert SECRET not in "".join(traceback.format_exception(raised.value))
        (problem,) = swarm.publish([action("p", "a", parents=["earlier"], reads=[{"key": "k"}])]).refused
        assert message in problem.reason
        assert (stored(swarm._store), calls) == ("", [])


def test_the_asyncio_twin_redacts(embedded):
    async def work():
        async with unpoison.connect_async(redact=hide) as swarm:
            async with swarm.thread("a").step("s") as step:
                step.set("k", SECRET)
            return await swarm.state("a")

    assert asyncio.run(work()) == {"k": "***"}
