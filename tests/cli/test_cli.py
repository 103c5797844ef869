import json
import re
import signal
import subprocess
import sys

import pytest

from support.paths import manual_page
from support.terminal import COMMAND, HISTORY, HOSTILE, terminal
from support.worlds import PATIENCE, action
from unpoison.cli.render import diff


def lines(actions):
    return "".join(json.dumps(one) + "\n" for one in actions)


@pytest.mark.slow
def test_import_plan_recover_and_look(embedded):
    cli = embedded.cli
    imported = cli("import", "-", "--json", input=lines([*HISTORY, HISTORY[0]])).json
    assert (imported["applied"], imported["duplicate"], imported["refused"]) == (3, 1, [])
    plan = cli("plan", "bad", "--json").json
    assert plan["removed"] == ["bad", "quote"]
    assert plan["changes"] == [
        {"partition": "acme", "key": "quote", "before": 13200},
        {"partition": "rates", "key": "eur", "before": 110, "after": 1.1},
    ]
    assert "add --yes" in cli("recover", "bad", code=1).stderr
    assert "max-removed" in cli("recover", "bad", "--yes", "--max-removed", 1, "--json", code=1).json["error"]
    assert embedded.swarm.state("acme") == {"quote": 13200}
    assert sum(one["position"] for one in cli("snapshot", "--json").json["snapshots"]) >= 4

    report = cli("recover", "bad", "--yes", "--json").json
    assert (report["removed"], report["changes"]) == (plan["removed"], plan["changes"])
    assert report["seconds"] > 0 and report["pause_seconds"] >= 0
    assert cli("state", "--json").json == {"rates": {"big": 2**256, "eur": 1.1}}
    logged = cli("log", "rates", "--json").json["actions"]
    assert [(one["id"], one["verdict"], one["held_by"]) for one in logged] == [
        ("good", "applied", []),
        ("bad", "applied", [report["recovery"]]),
        ("good", "duplicate", []),
    ]
    assert logged[0].items() >= HISTORY[0].items()


@pytest.mark.slow
def test_bad_lines_are_refused_and_their_links_still_count(embedded):
    invalid = action("nan", "acme", ("set", "k", float("nan")), parents=["bad"], verdict="applied")
    child = action("child", "acme", ("incr", "quote", "text"), parents=["nan"])
    done = embedded.cli("import", "-", "--json", input=lines(HISTORY) + "\nrubbish\n" + lines([invalid, child]), code=1)
    garbage, not_finite = done.json["refused"]
    assert (done.json["applied"], garbage["line"], not_finite["line"]) == (4, 5, 6)
    assert "NaN" in not_finite["reason"]
    assert [one["line"] for one in done.json["misfits"]] == [7]
    assert done.stderr.count("unknown field 'verdict'") == 1
    assert "child" in embedded.swarm.plan(["bad"]).removed
    embedded.store.log.append("actions", [(0, None, b"\xff not JSON")])
    refused = embedded.cli("log", "--refused", "--json").json["actions"]
    assert {(one.get("id"), one["verdict"]) for one in refused} == {("nan", "refused"), (None, "refused")}


@pytest.mark.parametrize(
    ("arguments", "env", "code", "cause"),
    [
        (["plan", "nobody"], {}, 1, "'nobody'"),
        (["import", "missing.jsonl"], {}, 1, "missing.jsonl: No such file"),
        (["state"], {"UNPOISON_SHARDS": "many"}, 1, "UNPOISON_SHARDS"),
        (["plan", "a", "--reach", "far"], {}, 2, "'far'"),
        (["state", "\udcff"], {}, 2, "UTF-8"),
    ],
)
def test_a_failure_is_one_message_and_one_document(embedded, arguments, env, code, cause):
    done = embedded.cli(*arguments, "--json", code=code, **env)
    assert list(done.json) == ["error"]
    assert cause in done.json["error"]
    assert done.stderr.count(cause) == 1


@pytest.mark.slow
def test_agents_text_is_shown_as_text(embedded):
    embedded.swarm.publish([action(HOSTILE[:-1], HOSTILE, ("set", HOSTILE, HOSTILE), agent=HOSTILE, name=HOSTILE)])
    for arguments, last in ((["state"], '\\u0000"'), (["log"], "1 record."), (["plan", HOSTILE[:-1]], '\\u0000"')):
        with terminal(embedded, *arguments) as (_, expect, _):
            shown = expect(last)
        assert "\x1b[1m" in shown, "the output was styled, as at a terminal"
        assert "\\u202e[bold red]:smile:[/nope]" in shown
        assert not any(part in shown for part in ("\x1b]", "\x1b[2J", "\x07", "\x9b", "\u202e", "\x00"))
    done = embedded.cli("state", "--json")
    assert done.json == {HOSTILE: {HOSTILE: HOSTILE}}
    assert done.stdout.strip().isprintable()


@pytest.mark.slow
def test_recover_asks_again_when_the_set_has_grown(embedded):
    embedded.swarm.publish(HISTORY)
    with terminal(embedded, "recover", "bad") as (process, expect, answer):
        assert "read eur in rates, written by bad" in expect("Remove 2 actions?")
        embedded.swarm.publish(action(f"late{n}", "acme", ("incr", "n", 1), parents=["bad"]) for n in range(10))
        answer("y\n")
        assert "grown from 2 to 12" in expect("Remove 12 actions?")
        assert embedded.swarm.state("acme") == {"quote": 13200, "n": 10}
        embedded.swarm.publish([action("one more", "acme", ("incr", "n", 1), parents=["bad"])])
        answer("y\n")
        expect("Removed 13 actions")
        assert process.wait(PATIENCE) == 0
    assert embedded.swarm.state("acme") == {}


@pytest.mark.parametrize("how", ["declined", "interrupted"])
@pytest.mark.slow
def test_recover_changes_nothing_without_a_yes(embedded, how):
    embedded.swarm.publish(HISTORY)
    with terminal(embedded, "recover", "bad") as (process, expect, answer):
        expect("[y/N]")
        answer("\n") if how == "declined" else process.send_signal(signal.SIGINT)
        assert "Traceback" not in expect(how)
        assert process.wait(PATIENCE) == 1
    assert embedded.swarm.state("acme") == {"quote": 13200}


def test_a_closed_pipe_gives_no_traceback(embedded):
    embedded.swarm.publish(HISTORY)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "log"], env=embedded.environ(), text=True, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == "error: the output was closed before its end.\n"
        assert process.wait(PATIENCE) == 1


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "recover" in done.stdout and "typer" in imported
    assert not re.search(r"[a-z,]\.\.\.$", done.stdout, re.MULTILINE), "a command's summary is cut"
    assert not imported & {"pydantic", "msgspec", "rich", "jsonschema", "boto3", "redis", "confluent_kafka", "faust"}


def test_a_diff_shows_only_what_differs():
    def shown(before, after):
        return ["".join(part[0] for part in line[1:]) for line in list(diff.of_key("p", "k", before, after))[1:]]

    assert shown(list(range(5000)), [n for n in range(5000) if n != 7]) == ["- [7]: 7"]
    assert shown([1, 2, 3], [1, 9, 3]) == ["- [1]: 2", "+ [1]: 9"]
    assert shown({"a": 1, "b": {"c": 1, "d": 2}}, {"a": 1, "b": {"c": True}}) == [
        "- .b.c: 1",
        "+ .b.c: true",
        "- .b.d: 2",
    ]
    assert [line[-2] for line in shown("x" * 500 + "a", "x" * 500 + "b")] == ["a", "b"]


@pytest.mark.slow
def test_the_session_in_the_manual_prints_what_it_says(embedded, tmp_path, monkeypatch):
    page = manual_page("commands.md")
    (tmp_path / "shop.jsonl").write_text(re.search(r"```jsonl shop.jsonl\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)
    steps = re.search(r"```console\n(.*?)```", page, re.DOTALL)[1].split("$ unpoison ")[1:]
    assert steps
    for step in steps:
        arguments, _, expected = step.partition("\n")
        pattern = ".*".join(map(re.escape, expected.split("...")))
        assert re.fullmatch(pattern, printed := embedded.cli(*arguments.split()).stdout, re.DOTALL), printed
