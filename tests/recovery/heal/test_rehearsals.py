"""What is run again, what a rehearsal sees, and what it costs."""

import asyncio
import threading

import pytest

import unpoison
from support.shop import Shop
from support.worlds import action
from unpoison import Refused, Unavailable
from unpoison.recovery.heal import agenda


def test_a_step_that_comes_out_the_same_is_kept_and_its_readers_do_not_run(world):
    shop = Shop(world.swarm)
    shop.feed()
    shop.do("quote", "quote", 3)
    shop.do("check", "check")
    shop.do("copy", "of quote", "quote/3")
    shop.do("copy", "of check", "has rate")
    report = shop.heal()
    assert (report.amended, report.kept, report.removed) == (["poison", "quote", "of quote"], ["check"], [])
    assert report.grounds == {"poison": "operator", "quote": "rerun", "check": "rerun", "of quote": "rerun"}
    assert shop.runs == {"quote": 1, "check": 1, "of quote": 1}
    assert shop.state() == {"quote/3": 6, "has rate": True, "copy/quote/3": 6, "copy/has rate": True}
    assert world.verify().ok


def test_poison_with_no_correction_is_removed_and_its_readers_see_the_value_before(shop):
    shop.feed(5, "good")
    shop.feed()
    shop.do("quote", "quote", 3)
    report = shop.swarm.heal(["poison"])
    assert (report.removed, report.amended, shop.state()) == (["poison"], ["quote"], {"quote/3": 15})
    # The quote never saw `good` in the view, and rests on it now.
    assert shop.swarm.plan(["good"]).removed == ["good", "quote"]
    assert [source.id for source in shop.swarm.why("quote").sources] == ["quote", "good"]


def test_a_handler_that_raises_or_is_missing_costs_its_step_and_the_report_says_why(shop):
    shop.feed()
    shop.do("quote", "raises", 3)
    with shop.swarm.thread("clerk", partition="acme").step("unknown", id="unhandled") as step:
        step.set("other", step.get("eur", partition="rates"))
    report = shop.swarm.heal(["poison"])
    assert (sorted(report.removed), shop.state()) == (["poison", "raises", "unhandled"], {})
    assert report.reasons["raises"].startswith("its handler raised TypeError")
    assert report.reasons["unhandled"] == "it has no handler, and there is no judge"
    assert "'raises' raised an error" in report.warnings[0]


def test_an_outage_in_a_handler_changes_nothing(shop):
    shop.feed()
    shop.do("quote", "quote", 3)

    def times_out(step):
        raise TimeoutError("the model is slow")

    shop.swarm.on_redo("quote")(times_out)
    with pytest.raises(Unavailable, match=r"'quote' met an outage.*stays quarantined"):
        shop.heal()
    assert (shop.state(), shop.swarm.history()) == ({"quote/3": 3300}, [])


def test_a_dry_run_changes_nothing_and_the_heal_applies_what_it_showed(shop, embedded):
    shop.feed()
    wordings = iter(range(100))
    shop.teach("write", lambda step: step.set("text", [step.get("eur", partition="rates"), next(wordings)]))
    shop.do("write", "write")
    ends = embedded.store.log.ends("actions")
    plan = shop.heal(dry_run=True)
    assert (embedded.store.log.ends("actions"), embedded.store.log.ends("admin"), plan.recovery) == (ends, (0,), "")
    assert shop.heal(dry_run=True).changes == plan.changes
    assert (shop.heal().changes, shop.state(), shop.runs) == (plan.changes, {"text": [2, 1]}, {"write": 1})


def test_a_saved_rehearsal_is_dropped_when_what_it_read_has_changed_or_on_request(shop):
    shop.teach("both", lambda step: step.set("sum", step.get("eur", partition="rates") + step.get("fee", 0)))
    shop.swarm.publish([action("fee", "acme", ("set", "fee", 10))])
    shop.feed()
    shop.do("both", "both")
    shop.heal(dry_run=True)
    shop.heal(dry_run=True, fresh=True)
    shop.swarm.recover(["fee"], reach="only")
    shop.heal()
    assert (shop.runs, shop.state()) == ({"both": 3}, {"sum": 2})


def test_a_recovery_between_the_rehearsals_and_the_round_is_taken_into_account(shop):
    def both(step):
        step.set("sum", step.get("eur", partition="rates") + step.get("fee", 0))

    def overtaken(step):
        both(step)
        if len(shop.swarm.history()) == 0:
            threading.Thread(target=shop.swarm.recover, args=(["fee"],), kwargs={"reach": "only"}).start()
            shop.swarm._store.clock.wait_until(shop.swarm.history, 30, 0.01)

    shop.teach("both", both)
    shop.swarm.publish([action("fee", "acme", ("set", "fee", 10))])
    shop.feed()
    shop.do("both", "both")
    shop.teach("both", overtaken)
    shop.heal()
    assert (shop.runs, shop.state()) == ({"both": 2}, {"sum": 2})


def test_a_budget_stops_before_the_next_rehearsal_and_the_next_call_goes_on(shop):
    shop.feed()
    for units in range(1, 6):
        shop.do("quote", f"q{units}", units)
    before = shop.swarm.state()
    with pytest.raises(Refused, match="budget of 3 rehearsals"):
        shop.heal(budget=3)
    assert (shop.runs.total(), shop.swarm.state()) == (3, before)
    assert shop.heal(budget=2).rehearsed == 5
    assert shop.runs == {f"q{units}": 1 for units in range(1, 6)}


def test_independent_steps_are_rehearsed_at_once_and_dependent_ones_in_turn(shop):
    shop.feed()
    for units in range(1, 5):
        thread = shop.swarm.thread("clerk")
        shop.do("copy", f"before {units}", "nothing", thread)
        shop.do("quote", f"q{units}", units, thread)
    shop.do("copy", "middle", "quote/1")
    shop.teach("last", lambda step: step.set("last", [step.get("eur", partition="rates"), step.get("copy/quote/1")]))
    shop.do("last", "last")
    together, quote = threading.Barrier(4), shop.handlers["quote"]
    shop.teach("quote", lambda step: (together.wait(60), quote(step)))
    assert shop.heal().removed == []
    assert (set(shop.runs.values()), shop.state()["last"]) == ({1}, [2, 2])


def test_same_keeps_the_original_when_only_the_wording_differs(shop):
    wordings = iter(range(100))
    shop.teach(
        "say", lambda step: step.set(step.input, f"{step.get('eur', partition='rates') > 100} ({next(wordings)})")
    )
    shop.teach("sign", lambda step: step.set("sign", f"{step.get('eur', partition='rates') > 0} ({next(wordings)})"))
    shop.feed()
    shop.do("say", "say", "high")
    shop.do("sign", "sign")
    report = shop.heal(same=lambda before, after: before.writes[0][2][:4] == after.writes[0][2][:4], workers=1)
    assert (report.kept, shop.state()) == (["sign"], {"high": "False (2)", "sign": "True (1)"})


def test_a_step_is_rehearsed_again_when_a_later_amendment_changes_what_it_read(make_world):
    """The clocks put the reader first, and only the amendment shows that it reads what the writer writes."""
    shop = Shop(make_world("embedded", shards=2).swarm)
    layout = shop.swarm._store.layout
    other = next(name for name in "abcdefgh" if layout.shard_of(name) != layout.shard_of("acme"))
    shop.teach("write", lambda step: step.set("note", step.get("eur", partition="rates")))

    def read(step):
        low = step.get("eur", partition="rates") < 100
        step.set("seen", step.get("note", partition=other) if low else None)

    shop.teach("read", read)
    shop.feed()
    rate = {"key": "eur", "partition": "rates"}
    shop.swarm.publish(
        [
            action("write", other, ("set", "note", 1100), name="write", reads=[rate], time="2026-01-01T00:00:01Z"),
            action("read", "acme", ("set", "seen", None), name="read", reads=[rate], time="2026-01-01T00:00:02Z"),
        ]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(agenda.Agenda, "_is_behind", lambda self, entry, fronts: entry.action.id == "write")
        shop.heal(workers=1)
    assert (shop.runs, shop.state()) == ({"read": 2, "write": 1}, {"seen": 2})


def test_a_step_that_does_not_settle_is_removed(make_world):
    """Each of two racing steps turns out to read the other's write."""
    shop = Shop(make_world("embedded", shards=2).swarm)
    layout = shop.swarm._store.layout
    other = next(name for name in "abcdefgh" if layout.shard_of(name) != layout.shard_of("acme"))
    shop.teach(
        "race", lambda step: step.set("n", step.get("eur", partition="rates") + step.get("n", 0, partition=step.input))
    )
    shop.feed()
    ends = shop.swarm._store.log.ends("actions")

    def racing(identity, home, there):
        reads = [{"key": "eur", "partition": "rates"}]
        reads += [
            {
                "key": "n",
                "partition": there,
                "at": layout.token(layout.shard_of(there), ends[layout.shard_of(there)] + 1),
            }
        ]
        return action(identity, home, ("set", "n", 1100), name="race", input=there, reads=reads)

    shop.swarm.publish([racing("left", "acme", other), racing("right", other, "acme")])
    report = shop.heal()
    assert report.removed
    assert all("does not settle" in report.reasons[identity] for identity in report.removed)
    assert "1100" not in str(shop.swarm.state())


def test_a_handler_cannot_publish(shop, embedded):
    def nested(step):
        step.set("rate", step.get("eur", partition="rates"))
        try:
            with shop.swarm.thread("helper").step() as inner:
                inner.incr("calls")
        except unpoison.UnpoisonError:
            step.set("swallowed", True)

    shop.teach("nested", nested)
    shop.feed()
    shop.do("nested", "nested")
    report = shop.heal()
    assert "publishes other actions" in report.reasons["nested"]
    assert shop.swarm.state("helper") == {"calls": 1}


def test_an_input_that_came_from_the_poison_is_not_taken_for_sound(shop):
    shop.teach("tell", lambda step: step.set(step.id, step.input))
    thread = shop.swarm.thread("feed")
    shop.feed(1250, thread=thread)
    shop.do("tell", "in context", "the rate is 1250", thread)
    for identity, given in (("quoting", "the rate is 1,250"), ("unrelated", "a rate has come")):
        with shop.swarm.thread("clerk", partition="acme").step("tell", id=identity, input=given) as step:
            step.uses("poison")
            shop.handlers["tell"](step)
    report = shop.heal()
    assert (report.removed, sorted(report.kept)) == (["quoting"], ["in context", "unrelated"])
    assert "recorded input holds content of 'poison'" in report.reasons["quoting"]
    (warning,) = report.warnings
    assert "the recorded input of 'in context' holds content" in warning


def test_the_poison_s_own_handler_gets_the_correction(shop):
    def fetch(step):
        step.set("eur", step.output)
        step.set("inverse", 1 / step.output)

    with shop.swarm.thread("feed", partition="rates").step("fetch", id="poison") as step:
        step.output = 1100
        fetch(step)
    with pytest.raises(Refused, match="did not write exactly one value"):
        shop.heal()
    shop.teach("fetch", fetch)
    with pytest.raises(Refused, match=r"was not corrected.*ZeroDivisionError"):
        shop.heal(0)
    shop.heal(4)
    assert shop.swarm.state("rates") == {"eur": 4, "inverse": 0.25}


def test_a_rehearsal_passes_the_redact_hook(tmp_path):
    def redact(fields):
        for op in fields.get("ops", ()):
            if op["key"] == "card":
                op["value"] = "***"
        return fields

    with unpoison.connect(dir=tmp_path, redact=redact) as swarm:
        shop = Shop(swarm)
        shop.teach("card", lambda step: step.set("card", f"4111 {step.get('eur', partition='rates')}"))
        shop.feed()
        shop.do("card", "card")
        assert (shop.heal().kept, shop.state()) == (["card"], {"card": "***"})


def test_a_repeated_heal_only_reports(shop):
    shop.feed()
    shop.do("quote", "quote", 3)
    first, second = shop.heal(), shop.heal()
    assert (second.recovery, len(shop.swarm.history()), shop.runs) == (first.recovery, 1, {"quote": 1})
    assert "healed already" in second.warnings[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correct": {"quote": 1}}, "only poison can be corrected"),
        ({"judge": "gut"}, 'judge is "trace", "model" or a function'),
        ({"judge": "model"}, r"needs a \[judge\] table"),
        ({"same": 3}, "same is a function"),
        ({"budget": -1}, "budget must be a whole number"),
        ({"workers": 0}, "workers must be a whole number"),
        ({"keep": ["poison"]}, "cannot be kept"),
        ({"keep": ["nobody"]}, "no action has the id 'nobody'"),
        ({"compensate": "never"}, "compensate"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(shop, options, message):
    shop.feed()
    shop.do("quote", "quote", 3)
    with pytest.raises(Refused, match=message):
        shop.swarm.heal(["poison"], **options)
    assert (shop.runs, shop.swarm._store.log.ends("admin")) == ({}, (0,))


def test_poison_that_was_recovered_must_be_undone_before_a_heal(shop):
    shop.feed()
    recovery = shop.swarm.recover(["poison"]).recovery
    with pytest.raises(Refused, match=f"unpoison undo {recovery}"):
        shop.heal()


def test_a_heal_with_asyncio(tmp_path):
    async def main():
        async with unpoison.connect_async(dir=tmp_path) as swarm:
            loop = asyncio.get_running_loop()

            @swarm.tool
            async def fee():
                fees.append(1)
                return 10

            @swarm.on_redo("quote")
            async def quote(step):
                assert asyncio.get_running_loop() is loop
                earlier = [one.output for one in await step.history]
                step.output = await step.get("eur", partition="rates") + sum(earlier)
                step.set(step.id, step.output)

            @swarm.on_redo("fee")
            async def add_fee(step):
                step.output = await fee()

            async with swarm.thread("feed", partition="rates").step(id="poison") as step:
                step.set("eur", 100)
            thread = swarm.thread("clerk")
            for identity, work in (("a", quote), ("fee", add_fee), ("b", quote)):
                async with thread.step("fee" if work is add_fee else "quote", id=identity) as step:
                    await work(step)
            report = await swarm.heal(["poison"], correct={"poison": 1})
            return report.amended, await swarm.state("clerk")

    fees = []
    assert (*asyncio.run(main()), fees) == (["poison", "a", "b"], {"a": 1, "b": 12}, [1])
