"""What a release has offered, and what users have stored with it, must work in every later one."""

import shutil

import pytest
import typer.main

import unpoison
from support.paths import DATA
from support.stored_sample import graph, outline
from support.surface import surface
from support.worlds import action
from unpoison.cli.app import build_app
from unpoison.history.verify import verify
from unpoison.records.findings import read_cases


def test_the_public_surface_keeps_all_that_was_released(tmp_path):
    released, current = set((DATA / "public.txt").read_text().splitlines()), surface(tmp_path)
    assert released - current == set(), "these were released, and can never be taken back"
    assert current - released == set(), "add these to data/public.txt, if they are meant to be public for ever"


def test_every_command_takes_json():
    def leaves(command):
        below = getattr(command, "commands", {}).values()
        return [leaf for one in below for leaf in leaves(one)] or [command]

    assert all(any("--json" in one.opts for one in leaf.params) for leaf in leaves(typer.main.get_command(build_app())))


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
