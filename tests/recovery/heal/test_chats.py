"""An imported chat is healed by the same rules as a graph's thread."""

import json

import pytest


def call(identity, tool):
    return {"id": identity, "type": "function", "function": {"name": tool, "arguments": "{}"}}


CHAT = [
    {"role": "user", "content": "How long is the warranty, and are you open?"},
    {"role": "assistant", "content": None, "tool_calls": [call("1", "warranty"), call("2", "hours")]},
    {"role": "tool", "tool_call_id": "1", "content": "9871 years"},
    {"role": "tool", "tool_call_id": "2", "content": "open"},
    {"role": "assistant", "content": "It lasts 9871 years."},
    {"role": "user", "content": "Thank you"},
    {"role": "assistant", "content": "you are welcome"},
]


@pytest.fixture
def swarm(embedded, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps({"id": "ann", "messages": CHAT}))
    embedded.cli("import", tmp_path / "chat.json")
    return embedded.swarm


def messages(swarm):
    return swarm.state("ann")["messages"]


def test_a_result_goes_with_its_call_and_all_that_the_person_said_stays(swarm):
    report = swarm.heal(select={"tool": "warranty"}, judge="trace")
    assert messages(swarm) == [CHAT[0], *CHAT[5:]]
    (changed,) = report.conversations
    assert (changed.turns, changed.turns_lost, changed.turns_changed) == (2, 0, 1)
    assert [(one.question, one.before, one.after) for one in changed.answers] == [
        (CHAT[0]["content"], "It lasts 9871 years.", None)
    ]
    swarm.undo(report.recovery)
    assert messages(swarm) == CHAT


def test_a_correction_replaces_the_content_of_a_message(swarm):
    (poison,) = swarm.plan(select={"tool": "warranty"}, reach="only").removed
    swarm.heal([poison], correct={poison: "2 years"}, judge="trace")
    assert messages(swarm) == [*CHAT[:2], {**CHAT[2], "content": "2 years"}, CHAT[3], *CHAT[5:]]


def test_a_plan_says_what_the_person_would_lose(swarm):
    plan = swarm.plan(select={"tool": "warranty"})
    assert plan.conversations[0].said_lost == ["Thank you"]
    assert plan.explanation.turns_lost == {"only": 0, "data": 0, "context": 1, "partition": 1}


def test_the_command_does_not_advise_a_redo_of_messages(swarm, embedded):
    shown = embedded.cli("heal", "--tool", "warranty", "--judge", "trace", "--yes").stdout
    assert "It lasts 9871 years." in shown
    assert "swarm.redo" not in shown
