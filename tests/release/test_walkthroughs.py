"""The pages that describe the machinery say what the code really does."""

import json
import re
import sys
import threading

import unpoison
from support.paths import ROOT, code_blocks, manual_page
from support.worlds import action
from unpoison.core.layout import position_of
from unpoison.history.round_store import RoundStore


def rows(text, heading):
    """The cells of every table in a section, without the tables' heads."""
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    bodies = re.findall(r"^\| --- .*\n((?:\|.*\n)+)", section, re.MULTILINE)
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in "".join(bodies).splitlines()]


def test_the_architecture_page_lists_the_functions_in_the_order_in_which_they_run(embedded):
    page, calls = manual_page("architecture.md"), []
    listed = rows(page, "One action through the code") + rows(page, "One recovery through the code")
    assert len(listed) > 20

    def note(frame, event, _):
        if event == "call":
            calls.append(frame.f_code)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        with unpoison.connect() as swarm:
            with swarm.thread("sales").step() as step:
                step.set("quote", step.get("eur", partition="rates"))
            swarm.recover([step.id])
    finally:
        sys.setprofile(None)
        threading.setprofile(None)

    remaining = iter(calls)
    for file, function, _ in listed:
        assert any(code.co_qualname == function and code.co_filename.endswith(file) for code in remaining), function


def test_the_files_that_a_contributor_is_sent_to_exist():
    text = (ROOT / "CONTRIBUTING.md").read_text() + manual_page("architecture.md")
    text += "".join(page.read_text() for page in ROOT.glob("services/*/README.md"))
    paths = set(re.findall(r"`([\w/.]+(?:\.py|\.toml|\.txt|/))`", text))
    tops = [ROOT, ROOT / "src" / "unpoison", *ROOT.glob("services/*"), *ROOT.glob("services/*/unpoison_*")]
    assert "core/fold.py" in paths
    assert [path for path in paths if not any((top / path).exists() for top in tops)] == []


def test_the_worked_example_has_the_real_offsets(make_world):
    page, world = manual_page("worked-example.md"), make_world("embedded", shards=2)
    files = {file: text for _, file, text in code_blocks(page)}
    swarm, store = world.swarm, world.store
    swarm.publish(map(json.loads, files["history.jsonl"].splitlines()))
    assert rows(page, "The history") == [
        [
            one["id"],
            str(one["shard"]),
            str(one["offset"]),
            *([str(position_of(r["at"])) for r in one.get("reads", ())] or [""]),
        ]
        for one in world.cli("log", "--json").json["actions"]
    ]

    def values():
        return {key: json.dumps(value) for keys in swarm.state().values() for key, value in keys.items()}

    before = values()
    swarm.recover(["bad"])
    assert {key: (old, new) for key, _, old, new in rows(page, "Repairing the keys")} == {
        key: (old, values().get(key, "absent")) for key, old in before.items()
    }

    outcome = RoundStore(store).refresh().outcomes[1]
    assert rows(page, "Switching over") == [
        *([str(shard), str(offset)] for shard, offset in enumerate(outcome.barriers)),
        *(
            [window.key, str(first), str(min(last, outcome.barriers[store.layout.shard_of(window.partition)]))]
            for window in outcome.windows
            for first, last in window.spans
        ),
    ]

    late = [action(f"at-{at}", "globex", reads=[{"key": "owed", "at": store.layout.token(1, at)}]) for at in (4, 5)]
    published = swarm.publish(late)
    assert [(one.id, one.reason.split(":")[0]) for one in published.refused] == [("at-4", "tainted")]
    assert published.applied == 1
