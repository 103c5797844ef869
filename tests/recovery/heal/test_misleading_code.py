"""Handlers, tools and callbacks whose rehearsal would be taken for sound, though it is not."""

import asyncio
from decimal import Decimal
from types import SimpleNamespace

import pytest

import unpoison
from support.shop import Shop
from unpoison import Refused, Unavailable


def rate(step):
    return step.get("eur", partition="rates")


@pytest.mark.parametrize("output", [None, 1100])
def test_a_handler_that_ignores_the_correction_is_refused_until_it_is_mended(shop, output):
    shop.teach("fetch", lambda step: step.set("eur", 1100))
    with shop.swarm.thread("feed", partition="rates").step("fetch", id="poison") as step:
        step.set("eur", 1100)
        step.output = output
    with pytest.raises(Refused, match=r"was not corrected.*take the correction from `step.output`"):
        shop.heal()
    shop.teach("fetch", lambda step: step.set("eur", step.output))
    shop.heal()
    assert shop.swarm.state("rates") == {"eur": 2}


def test_a_tool_that_gives_the_poison_again_is_asked_anew_once_it_is_mended(shop):
    source = {"eur": 1100}
    fetch = shop.swarm.tool(lambda: source["eur"], name="fetch")
    shop.teach("buy", lambda step: step.set("total", 3 * fetch()))
    shop.do("buy", "buy")
    planned = shop.swarm.heal(select={"tool": "fetch"}, dry_run=True)
    assert planned.reasons["buy"] == f"its rehearsal gives the poison {planned.removed[0]!r} again"
    assert "Mend its source first" in planned.warnings[-1]
    source["eur"] = 2
    assert (shop.swarm.heal(select={"tool": "fetch"}).amended, shop.state()) == (["buy"], {"total": 6})


def test_a_tool_s_error_is_not_saved_and_its_outage_stops_the_heal_though_the_handler_swallows_it(shop):
    errors = []

    @shop.swarm.tool
    def tax(amount):
        if errors:
            raise errors.pop()
        return amount / 2

    def add_tax(step):
        try:
            step.set("tax", tax(rate(step)))
        except Exception:
            step.set("tax", "unknown")

    shop.teach("tax", add_tax)
    shop.feed()
    shop.do("tax", "tax")
    errors += [ValueError("no table"), ConnectionError("down")]
    with pytest.raises(Unavailable, match=r"'tax' met an outage \(ConnectionError: down\)"):
        shop.heal()
    assert "unknown" in [change.after for change in shop.heal(dry_run=True).changes]
    shop.heal()
    assert shop.state() == {"tax": 1}


def test_a_call_whose_arguments_have_no_json_form_runs_again(shop):
    price = shop.swarm.tool(lambda request: 3 * request.rate, name="price")
    shop.teach("note", lambda step: setattr(step, "output", rate(step)))
    shop.teach("buy", lambda step: step.set("total", price(SimpleNamespace(rate=step.history[0].output))))
    shop.feed()
    thread = shop.swarm.thread("clerk")
    shop.do("note", "note", thread=thread)
    shop.do("buy", "buy", thread=thread)
    assert shop.heal(dry_run=True, tools=[]).tools_needed == ["price"]
    shop.heal()
    assert shop.state() == {"total": 6}


@pytest.mark.parametrize(
    ("result", "runs"), [(Decimal("2.5"), 2), ([(1, 2)], 2), ({1: 2}, 2), ({"a": [1.5, None, b"x"]}, 1)]
)
def test_a_recorded_result_is_used_only_if_it_reads_back_as_itself(shop, result, runs):
    calls = []
    fee = shop.swarm.tool(lambda: calls.append(1) or result, name="fee")
    shop.teach("buy", lambda step: step.set("fee", [repr(fee()), rate(step)]))
    shop.feed()
    shop.do("buy", "buy")
    assert (shop.heal().removed, shop.state(), len(calls)) == ([], {"fee": [repr(result), 2]}, runs)


@pytest.mark.parametrize("options", [{"same": lambda before, after: "no"}, {"judge": lambda _: None, "rerun": False}])
def test_an_answer_that_is_not_a_bool_is_refused(shop, options):
    shop.feed()
    shop.do("quote", "quote", 3)
    with pytest.raises(Refused, match="must return True or False"):
        shop.heal(**options)
    assert shop.swarm.history() == []


def test_the_report_counts_the_steps_that_rest_on_same(shop):
    shop.feed()
    shop.do("quote", "quote", 3)
    shop.do("check", "check")
    (warning,) = shop.heal(same=lambda before, after: True).warnings
    assert warning.startswith("1 of the kept steps came out differently, and rest on the word of `same`")


def test_an_amendment_under_a_redact_hook_is_named(tmp_path):
    with unpoison.connect(dir=tmp_path, redact=lambda fields: fields) as swarm:
        shop = Shop(swarm)
        shop.feed()
        shop.do("quote", "quote", 3)
        (warning,) = shop.heal().warnings
    assert "'quote' were given inputs, state and tool results as the redact hook left them" in warning


def test_a_handler_that_reads_through_the_swarm_sees_the_healed_state(shop):
    swarm = shop.swarm
    shop.teach("one", lambda step: step.set("one", [rate(step), swarm.peek("eur", partition="rates")]))
    shop.teach("some", lambda step: step.set("some", [rate(step), swarm.state("rates")]))
    shop.teach("all", lambda step: step.set("all", [rate(step), swarm.state()]))
    shop.feed()
    for name in ("one", "some", "all"):
        shop.do(name, name)
    assert "it reads every partition" in shop.heal().reasons["all"]
    assert shop.state() == {"one": [2, 2], "some": [2, {"eur": 2}]}


def generating(step):
    yield step.set("rate", rate(step))


@pytest.mark.parametrize(("handler", "reason"), [(generating, "is a generator"), (rate, "returned a value")])
def test_a_handler_that_would_seem_to_do_nothing_neither_amends_nor_redoes(shop, handler, reason):
    shop.feed()
    with shop.swarm.thread("clerk").step("note", id="note") as step:
        step.output = rate(step)
    shop.swarm.on_redo("note")(handler)
    report = shop.heal()
    assert reason in report.reasons["note"]
    assert reason in shop.swarm.redo(report.recovery).failed["note"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_healed_poison_is_not_healed_afresh(shop, dry_run):
    shop.feed()
    recovery = shop.heal().recovery
    with pytest.raises(Refused, match=f"healed already, by {recovery}"):
        shop.heal(fresh=True, dry_run=dry_run)


def test_a_spent_budget_says_to_go_on_without_fresh(shop):
    shop.feed()
    shop.do("quote", "quote", 3)
    with pytest.raises(Refused, match="another call without `fresh` goes on"):
        shop.heal(budget=0, fresh=True)


def test_a_cancelled_heal_stops(tmp_path):
    with unpoison.connect(dir=tmp_path) as swarm:
        shop = Shop(swarm)
        shop.feed()
        shop.do("quote", "first", 3)
        shop.do("quote", "second", 4)
    runs = []

    async def main():
        swarm = await unpoison.connect_async(dir=tmp_path)
        with swarm._swarm:

            @swarm.on_redo("quote")
            async def quote(step):
                runs.append(step.id)
                healing.cancel()
                await asyncio.wait([healing])

            healing = asyncio.create_task(swarm.heal(["poison"], correct={"poison": 2}, workers=1))
            await asyncio.wait([healing])
            await asyncio.get_running_loop().shutdown_default_executor()

    asyncio.run(main())
    with unpoison.connect(dir=tmp_path) as swarm:
        assert (runs, swarm.history()) == (["first"], [])
