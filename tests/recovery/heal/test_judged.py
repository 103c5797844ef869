"""Steps that are not rehearsed: a person's input, and a judge's decisions."""

from support.worlds import action
from unpoison import ABSENT


def converse(shop):
    shop.feed(1250)
    thread = shop.swarm.thread("assistant", partition="chat")
    for identity, kind, said in (
        ("quotes", None, "That makes 1,250 euros."),
        ("asks", "user_input", "Really 1,250? And when do you open?"),
        ("answers", None, "We open at nine."),
    ):
        with thread.step("say", id=identity, kind=kind) as step:
            if identity == "quotes":
                step.get("eur", partition="rates")
            step.output = said
            step.append("said", said)


def test_the_trace_judge_removes_what_carries_the_poison_and_a_person_s_input_stays(shop):
    converse(shop)
    report = shop.swarm.heal(["poison"], judge="trace")
    assert (report.removed, report.grounds) == (["poison", "quotes"], {"asks": "person", "answers": "judge"})
    assert shop.swarm.state("chat") == {"said": ["Really 1,250? And when do you open?", "We open at nine."]}
    assert report.warnings == ["1 of the kept actions rest on a judge's word alone. A judge can leave poison in place."]


def test_a_judge_sees_the_action_the_poison_and_what_changed(shop):
    converse(shop)
    shown = {}
    shop.swarm.heal(["poison"], judge=lambda evidence: shown.setdefault(evidence.action.id, evidence) is None)
    first, last = shown.pop("quotes"), shown.pop("answers")
    assert (shown, first.action.writes) == ({}, [("append", "said", "That makes 1,250 euros.")])
    assert ([one.id for one in last.poison], [one.id for one in last.removed]) == (["poison"], ["quotes"])
    assert [(one.source, one.name, one.before, one.after) for one in first.changed] == [("key", "eur", 1250, ABSENT)]
    assert [(one.source, one.name) for one in last.changed] == [("context", "quotes")]


def test_without_rerun_no_handler_runs_and_the_operator_s_word_comes_first(shop):
    shop.feed()
    shop.do("quote", "quote", 3)
    shop.do("check", "check")
    shop.swarm.publish([action("raw", "acme", ("set", "raw", 1), parents=["poison"])])
    report = shop.heal(rerun=False, keep=["check"], judge=lambda evidence: evidence.action.id == "raw")
    assert (shop.runs, report.removed) == ({}, ["quote"])
    assert report.grounds == {"poison": "operator", "check": "operator", "raw": "judge"}
