"""What operators do: plan here, and have the replayer act."""

import getpass
from typing import Any

import msgspec

from unpoison.core.commands import Command, Target
from unpoison.core.plans import Plan
from unpoison.storage import admin
from unpoison.storage.history.rounds import Rounds
from unpoison.storage.planning.draft import Draft, current_cut
from unpoison.storage.planning.naming import named_places
from unpoison.storage.planning.strategy import faster_strategy
from unpoison.storage.progress import Progress, quiet
from unpoison.storage.store import Store


def plan(store: Store, target: Target, progress: Progress = quiet) -> Plan:
    rounds = Rounds(store)
    cut = current_cut(store, rounds)
    draft = Draft(store, rounds.ledger, cut, progress)
    draft.name(named_places(store, target, cut, progress), target)
    draft.rebuild(faster_strategy(store, draft))
    return draft.plan()


def envelope(store: Store, id: str | None = None, why: str = "") -> dict[str, Any]:
    """The fields that every command has."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = ""
    return {"id": id or f"r-{store.clock.secret()[:10]}", "by": user, "why": why}


def order(store: Store, command: Command, progress: Progress = quiet) -> dict[str, Any]:
    return admin.send(store, msgspec.json.decode(command.model_dump_json(exclude_none=True)), progress)
