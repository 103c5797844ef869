"""Effects and tools in a rehearsal, and the quarantine around a heal."""

import threading

from support.shop import Shop
from support.worlds import eventually


def rate(step):
    return step.get("eur", partition="rates")


def test_an_effect_with_the_same_input_is_neither_reversed_nor_repeated(world):
    shop = Shop(world.swarm)
    shop.teach("order", lambda step: step.set("order", [rate(step), shop.pay("A", 5), shop.mail("A")]))
    shop.feed()
    shop.do("order", "order")
    report = shop.heal()
    assert (report.amended, report.effects, shop.state()) == (
        ["poison", "order"],
        [],
        {"order": [2, "receipt A", None]},
    )
    assert (shop.paid, shop.refunded, shop.mailed) == ([("A", 5)], [], ["A"])
    assert {record.compensation for record in shop.swarm.effects()} == {None}


def test_an_effect_that_is_no_longer_made_is_compensated(shop):
    shop.teach("order", lambda step: rate(step) > 100 and shop.pay("A", 5))
    shop.feed()
    shop.do("order", "order")
    report = shop.heal(same=lambda before, after: True)
    assert (report.amended, [record.status for record in report.effects]) == (["poison", "order"], ["compensated"])
    assert [record.key for record in shop.refunded] == ["pay:A"]


def test_a_step_that_needs_another_effect_is_removed_and_redone_without_repeating_its_others(shop):
    def order(step):
        shop.pay("deposit", 5)
        step.set("receipt", shop.pay("rest", rate(step)))
        shop.mail("A")

    shop.teach("order", order)
    thread = shop.swarm.thread("clerk")
    shop.feed()
    shop.do("check", "check", thread=thread)
    shop.do("order", "order", thread=thread)
    report = shop.heal()
    assert (report.removed, report.reasons) == (
        ["order"],
        {"order": "it needs the effect 'pay:rest' with another input"},
    )
    assert (shop.paid, [record.key for record in shop.refunded]) == ([("deposit", 5), ("rest", 1100)], ["pay:rest"])
    assert shop.swarm.redo(report.recovery).redone == ["order"]
    assert (shop.paid[2:], shop.mailed, shop.state()) == (
        [("rest", 2)],
        ["A"],
        {"has rate": True, "receipt": "receipt rest"},
    )


def test_a_new_effect_is_not_made(shop):
    shop.teach("order", lambda step: rate(step) < 100 and shop.pay("A", 5))
    shop.feed()
    shop.do("order", "order")
    assert (shop.heal().reasons, shop.paid) == ({"order": "it needs the effect 'pay:A', which was not made"}, [])


def test_an_effect_that_one_step_drops_stands_for_another_that_used_it(shop):
    shop.teach("first", lambda step: rate(step) > 100 and shop.pay("A", 5))
    shop.teach("second", lambda step: step.set("receipt", shop.pay("A", 5)))
    shop.feed()
    shop.do("first", "first")
    shop.do("second", "second")
    report = shop.heal()
    assert (report.removed, shop.refunded, shop.state()) == ([], [], {"receipt": "receipt A"})


class Lookup:
    def __init__(self, shop):
        self.calls, self.prices = [], {"lamp": 1250, "desk": 80}
        self.price = shop.swarm.tool(self._price, name="price")

    def _price(self, item):
        self.calls.append(item)
        return self.prices[item]


def call_of(shop, step):
    return next(source.id for source in shop.swarm.why(step).sources if source.id.startswith(f"{step}/"))


def test_a_tool_gives_its_recorded_result_unless_its_arguments_differ(shop):
    tools = Lookup(shop)
    shop.teach("same", lambda step: step.set("same", tools.price("desk") * rate(step)))
    shop.teach("other", lambda step: step.set("other", tools.price("lamp" if rate(step) > 100 else "desk")))
    shop.feed()
    shop.do("same", "same")
    shop.do("other", "other")
    tools.calls.clear()
    tools.prices["desk"] = 90
    plan = shop.heal(dry_run=True, tools=[])
    assert (plan.reasons["other"], tools.calls) == (
        "it needs a new result of the tool 'price', which `tools` does not allow",
        [],
    )
    stale = call_of(shop, "other")
    assert (shop.heal().removed, tools.calls, shop.state()) == ([stale], ["desk"], {"same": 160, "other": 90})


def test_a_tool_s_result_that_is_poison_is_corrected_or_fetched_again(shop):
    tools = Lookup(shop)
    shop.teach("buy", lambda step: step.set("total", 2 * tools.price("lamp")))
    shop.do("buy", "buy")
    poison, tools.prices["lamp"] = call_of(shop, "buy"), 13
    report = shop.swarm.heal([poison], correct={poison: 12.5})
    assert (report.amended, tools.calls, shop.state()) == ([poison, "buy"], ["lamp"], {"total": 25.0})
    shop.swarm.undo(report.recovery)
    report = shop.swarm.heal([poison])
    assert (report.removed, report.amended, shop.state()) == ([poison], ["buy"], {"total": 26})


def test_no_effect_goes_out_on_the_poison_during_a_heal_and_the_quarantine_ends_with_it(shop):
    shop.teach("order", lambda step: shop.pay(step.input, rate(step)))
    shop.feed()
    shop.do("quote", "quote", 3)
    quote, refusals = shop.handlers["quote"], []

    def pay_meanwhile():
        try:
            shop.do("order", "during", "during")
        except Exception as error:
            refusals.append(type(error).__name__)

    agent = threading.Thread(target=pay_meanwhile)

    def slow(step):
        agent.start()
        eventually(lambda: any(map(shop.swarm._operator.held_by, shop.swarm._operator.requests())))
        quote(step)

    shop.teach("quote", slow)
    report = shop.heal()
    agent.join(60)
    shop.do("order", "after", "after")
    assert (refusals, shop.paid) == (["Tainted"], [("after", 2)])
    assert [case.state for case in shop.swarm._operator.findings()] == ["recovered"]
    shop.swarm.undo(report.recovery)
    assert [case.state for case in shop.swarm._operator.findings()] == ["open"]


def test_an_amended_step_that_a_person_had_approved_is_named(shop, embedded):
    shop.feed()

    def approved():
        with shop.swarm.thread("clerk", partition="acme").step("quote", input=3, id="quote", approval=True) as step:
            shop.handlers["quote"](step)

    agent = threading.Thread(target=approved)
    agent.start()
    embedded.command("approve", request=eventually(shop.swarm._operator.requests)[0].id)
    agent.join(60)
    (warning,) = shop.heal().warnings
    assert warning.startswith("a person approved 'quote' as it was before")
