"""What a release has offered, and what users have stored with it, must work in every later one."""

import inspect
import shutil
from pathlib import Path

import pytest
import typer.main

import unpoison
from stored_sample import graph, outline
from unpoison import langgraph
from unpoison.cli.app import build_app
from unpoison.runtime.settings import Settings
from unpoison.storage.findings import read_cases
from unpoison.storage.history.verify import verify
from unpoison.storage.log import TOPICS
from worlds import action

DATA = Path(__file__).parent / "data"


def python_names(name, thing):
    yield name
    if inspect.isclass(thing):
        for member in dir(thing):
            if member[0] != "_" and not hasattr(Exception, member):
                yield from python_names(f"{name}.{member}", getattr(thing, member))
    elif inspect.isfunction(thing):
        for number, parameter in enumerate(inspect.signature(thing).parameters.values()):
            place = f" at {number}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{name}({parameter.name}{place})"


def command_names(name, command):
    yield name
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts if flag[0] == "-")
    for word, below in getattr(command, "commands", {}).items():
        yield from command_names(f"{name} {word}", below)


def surface():
    return {
        *(line for name in unpoison.__all__ for line in python_names(name, getattr(unpoison, name))),
        *(line for name in langgraph.__all__ for line in python_names(f"langgraph.{name}", getattr(langgraph, name))),
        *command_names("unpoison", typer.main.get_command(build_app())),
        *(f"UNPOISON_{name.upper()}" for name in Settings.model_fields),
        *(f"topic {topic}" for topic in TOPICS),
    }


def test_the_public_surface_keeps_all_that_was_released():
    released, current = set((DATA / "public.txt").read_text().splitlines()), surface()
    assert released - current == set(), "these were released, and can never be taken back"
    assert current - released == set(), "add these to data/public.txt, if they are meant to be public for ever"


@pytest.mark.parametrize("view", ["kept", "lost"])
@pytest.mark.parametrize("sample", sorted(DATA.glob("stored-*.zip")), ids=lambda path: path.stem)
def test_a_stored_folder_opens_whole(sample, view, tmp_path):
    shutil.unpack_archive(sample, tmp_path)
    for file in tmp_path.glob("view-*") if view == "lost" else ():
        file.unlink()
    with unpoison.connect(dir=tmp_path) as swarm:
        state = swarm.state()
        assert state["p0"] == {"n": 11, "log": list(range(0, 100, 10))}
        assert (state["rates"], state["acme"]) == ({"eur": 110, "exact": 2**80}, {"quote": {"eur": 110}})
        assert (state["files"], state["clerk"], "wide" in state) == (
            {"large": "small again"},
            {"receipt": b"sent"},
            False,
        )
        past = [(one.id, bool(one.undone), bool(one.failed), one.changed) for one in swarm.history()]
        assert past[:2] == [("undone", True, False, 1), ("standing", False, True, 1100)]
        assert [(case.finding.action, case.state) for case in read_cases(swarm._store)] == [("quote", "dismissed")]
        verified = verify(swarm._store)
        assert (verified.ok, verified.warnings) == (True, [])

        assert swarm.publish([action("price", "rates"), action("late", "x", parents=["wide"])]).applied == 0
        with swarm.thread("clerk").step():
            assert swarm.effect(key=lambda: "email", name="email")(lambda: pytest.fail("sent twice"))() == b"sent"
        assert swarm.workflow("essay", [outline], goal="not asked again").state == {"topic": "tides"}
        assert graph(swarm).store.get(("notes",), "first").value == {"topic": "tides"}
        assert len(swarm.undo("standing").changes) == 1100
        report = swarm.recover(["price"], strategy="replay")
        assert report.removed == ["price", "quote"]
        assert all(one.snapshot for one in report.replayed)
