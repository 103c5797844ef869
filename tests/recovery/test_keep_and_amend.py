"""Keeping and amending by command, and what the rest of the product makes of them."""

import json

import msgspec
import pytest

import unpoison
from support.shop import Shop
from support.worlds import action
from unpoison import Refused, Tainted
from unpoison.core.errors import UnpoisonError
from unpoison.core.rounds import RoundOutcome
from unpoison.history import round_parts
from unpoison.history.round_store import RoundStore


@pytest.fixture
def shop(embedded):
    return Shop(embedded.swarm)


def ops(*listed):
    return action("", "", *listed)["ops"]


def test_a_kept_step_keeps_its_effects_and_its_readers_but_not_its_followers(world):
    shop = Shop(world.swarm)
    shop.teach("order", lambda step: step.set("order", step.get("eur", partition="rates") and shop.pay("A", 5)))
    shop.feed()
    thread = shop.swarm.thread("clerk")
    shop.do("order", "order", thread=thread)
    shop.do("copy", "reader", "order")
    shop.do("copy", "follower", "nothing", thread)
    assert shop.swarm.plan(["poison"], keep=["order"]).explanation.counts["context"] == 2
    report = shop.swarm.recover(["poison"], keep=["order"])
    assert (report.removed, report.kept, report.grounds) == (["poison", "follower"], ["order"], {"order": "operator"})
    assert (shop.refunded, shop.state()) == ([], {"order": "receipt A", "copy/order": "receipt A"})
    assert shop.swarm.recover(["order"], reach="data").removed == ["order", "reader"]
    assert len(shop.refunded) == 1


@pytest.mark.parametrize("strategy", ["replay", "rollback"])
def test_an_amendment_keeps_its_place_and_exposes_only_what_it_changes(world, strategy):
    swarm = world.swarm
    swarm.publish(
        [
            action("first", "p", ("append", "list", 1)),
            action("bad", "p", ("append", "list", 666), ("set", "same", 1), ("set", "dropped", 1), output="same"),
            action("third", "p", ("append", "list", 3)),
            *(
                action(key, "q", ("set", key, 1), reads=[{"key": key, "partition": "p"}])
                for key in ("same", "dropped", "added")
            ),
            action("child", "q", parents=["bad"]),
        ]
    )
    before = swarm.state()
    amend = [{"id": "bad", "ops": ops(("append", "list", 2), ("set", "same", 1), ("set", "added", 1))}]
    world.command("snapshot")
    report = world.command("recover", actions=["bad"], amend=amend, strategy=strategy)
    assert (report["amended"], sorted(report["removed"])) == (["bad"], ["added", "dropped"])
    assert swarm.state() == {"p": {"list": [1, 2, 3], "same": 1, "added": 1}, "q": {"same": 1}}
    world.command("snapshot")
    assert (world.verify().ok, world.verify().warnings) == (True, [])
    assert swarm.state("p", at="third")["list"] == [1, 666, 3]
    assert world.command("undo", recovery=report["recovery"], strategy=strategy)["amended"] == ["bad"]
    assert swarm.state() == before


def test_what_arrives_late_on_the_old_content_is_refused(shop):
    shop.feed()
    with pytest.raises(Tainted), shop.swarm.thread("clerk").step() as step:
        step.get("eur", partition="rates")
        shop.heal()
    with pytest.raises(Tainted), shop.swarm.thread("clerk").step() as step:
        step.uses("poison")
    shop.do("quote", "quote", 3)
    assert shop.state() == {"quote/3": 6}


def test_a_lost_view_comes_back_amended_also_from_parts(shop, embedded, monkeypatch):
    monkeypatch.setattr(round_parts, "PART_ITEMS", 2)
    shop.feed()
    for units in range(5):
        shop.do("quote", f"q{units}", units)
    shop.heal()
    healed = shop.swarm.state()
    assert RoundStore(embedded.store).refresh().outcomes[1].parts > 1
    shop.swarm.close()
    for file in embedded.settings.dir.glob("view-*"):
        file.unlink()
    with unpoison.connect() as swarm:
        assert (swarm.state(), healed["acme"]["quote/4"]) == (healed, 8)


def test_a_service_that_knows_only_version_1_stops_at_a_heal_and_at_nothing_else(shop, embedded, monkeypatch):
    shop.feed(id="first")
    shop.swarm.recover(["first"])
    shop.feed()
    shop.heal()
    rounds = RoundStore(embedded.store)
    shop.swarm.close()  # Its own services would stop too.
    monkeypatch.setattr(RoundOutcome, "NEWEST", 1)
    with pytest.raises(UnpoisonError, match="format version 2, which needs a newer release"):
        rounds.refresh()
    assert rounds.recoveries.round == 1


def test_an_undo_is_refused_while_a_later_recovery_relies_on_a_dropped_read(shop):
    def choose(step):
        step.set("choice", step.get("other") if step.get("eur", partition="rates") > 100 else 0)

    shop.teach("choose", choose)
    shop.swarm.publish([action("other", "acme", ("set", "other", 7))])
    shop.feed()
    shop.do("choose", "choose")
    healed, later = shop.heal(), shop.swarm.recover(["other"])
    assert later.removed == ["other"]
    with pytest.raises(Refused, match=f"{later.recovery}.* builds on"):
        shop.swarm.undo(healed.recovery)


def test_a_redo_builds_on_amended_work_and_not_on_its_original(shop):
    shop.teach("reset", lambda step: step.set("total", shop.pay("A", step.get("eur", partition="rates")) and 0))
    shop.teach("add", lambda step: step.incr("total", step.get("eur", partition="rates")))
    shop.feed()
    shop.do("reset", "reset")
    shop.do("add", "add")
    assert shop.swarm.redo(shop.heal().recovery).redone == ["reset"]
    assert shop.state() == {"total": 2}


def test_history_log_why_selectors_and_export_know_of_amendments(shop, embedded, tmp_path):
    shop.feed()
    shop.do("quote", "quote", 3)
    shop.do("check", "check")
    recovery = shop.heal().recovery
    (past,) = shop.swarm.history()
    assert (past.named, past.removed, past.kept, past.amended) == (["poison"], 0, 1, 2)
    logged = {one["id"]: one for one in embedded.cli("log", "--json").json["actions"]}
    assert (logged["quote"]["ops"][0]["value"], logged["quote"]["amended"]["ops"][0]["value"]) == (3300, 6)
    assert (logged["quote"]["amended_by"], logged["check"]["kept_by"]) == ([recovery], [recovery])
    assert [one.amended_by for one in shop.swarm.why(partition="acme", key="quote/3").sources] == [[recovery]] * 2
    with pytest.raises(Refused, match="no applied action matches"):
        shop.swarm.plan(select={"text": "3300"})
    embedded.cli("export", tmp_path / "all.jsonl")
    with unpoison.connect(dir=tmp_path / "copy") as copy:
        copy.publish(map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines()))
        assert copy.state() == shop.swarm.state()
        assert sorted(copy.plan(["poison"]).removed) == ["check", "poison", "quote"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"amend": [{"id": "poison", "ops": [{"op": "halve", "key": "eur"}]}]}, "the amendment of 'poison' is invalid"),
        ({"amend": [{"id": "poison", "reads": [{"key": "eur", "at": "now"}]}]}, "token 'now' is malformed"),
        ({"amend": [{"id": "quote"}], "keep": ["quote"]}, "cannot be kept, and also"),
        ({"amend": [{"id": "gone"}]}, "is held out by"),
        ({"keep": ["invalid"]}, "never live"),
        ({"heal": "../claims/0000000001"}, "malformed"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(shop, embedded, fields, message):
    shop.feed()
    shop.do("quote", "quote", 3)
    shop.swarm.publish([action("gone", "x"), action("invalid", "x", v=2)])
    shop.swarm.recover(["gone"])
    with pytest.raises(Refused, match=message):
        embedded.command("recover", actions=["poison"], **fields)
    assert shop.state() == {"quote/3": 3300}


def test_an_amendment_of_an_action_that_is_not_exposed_is_left_out_with_a_warning(shop, embedded):
    shop.swarm.publish([action("a", "p", ("set", "a", 1)), action("b", "p", ("set", "b", 1))])
    report = embedded.command("recover", actions=["a"], amend=[{"id": "b", "ops": []}])
    assert (shop.swarm.state(), report["warnings"]) == (
        {"p": {"b": 1}},
        ["'b' is neither named nor exposed, so it is not amended."],
    )


def fan_out(swarm, count):
    reads = [{"key": "eur", "partition": "rates"}]
    swarm.publish([action("poison", "rates", ("set", "eur", 1250))])
    swarm.publish(action(f"r{n}", "p", ("set", f"k{n}", "fine" if n % 5 else 1250), reads=reads) for n in range(count))


def test_known_dependents_are_left_only_at_a_failure_cost_that_the_user_has_set(make_world):
    swarm = make_world("embedded", step_cost=2).swarm
    fan_out(swarm, 50)
    pricing = swarm.plan(["poison"]).explanation.pricing
    assert min(pricing.prices, key=lambda price: price.expected).reach == "only"
    assert (pricing.choice, "would leave known dependents" in pricing.reason) == ("context", True)
    assert swarm.plan(["poison"], failure_cost=100).explanation.pricing.choice == "only"
    assert len(swarm.recover(["poison"], reach="auto").removed) == 51

    swarm = make_world("embedded", step_cost=2, failure_cost=100).swarm
    fan_out(swarm, 50)
    report = swarm.recover(["poison"], reach="auto")
    assert (report.removed, sorted(report.left)) == (["poison"], sorted(f"r{n}" for n in range(50)))
    assert report.warnings[0].startswith("left in place: 50 of the actions that depend on the poison")


def test_a_plan_counts_carriers_and_reruns_and_prices_a_heal(embedded):
    swarm = embedded.swarm
    fan_out(swarm, 10)
    swarm.publish([action("second", "q", ("set", "k", 1), reads=[{"key": "k1", "partition": "p"}])])
    swarm.publish([action("third", "q", reads=[{"key": "k"}]), action("follower", "q", follows="r2")])
    explanation = msgspec.structs.asdict(swarm.plan(["poison"]).explanation)
    assert [explanation[name]["context"] for name in ("counts", "carriers", "reruns")] == [14, 2, 12]
    assert [explanation[name]["data"] for name in ("counts", "carriers", "reruns")] == [13, 2, 11]
    assert explanation["pricing"].heal.expected == 12 * 0.02 + 0.3 * 100
