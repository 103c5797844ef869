"""What operators do: plan and look back here, and have the replayer act."""

import getpass
from typing import Any

import msgspec

from unpoison.client import admin
from unpoison.core.commands import Command, Target
from unpoison.core.errors import Refused, Unavailable
from unpoison.core.plans import Explanation, Plan
from unpoison.core.prices import WhatIf
from unpoison.core.progress import Progress, quiet
from unpoison.history.lineage import ViewLineage
from unpoison.history.provenance import Chain, Provenance
from unpoison.history.round_store import Rounds
from unpoison.history.store import Store
from unpoison.recovery import past
from unpoison.recovery.draft import Draft, current_cut
from unpoison.recovery.explanation import Costs, Explainer
from unpoison.recovery.selection import locate, named_places
from unpoison.recovery.strategy import faster_strategy


def plan(
    store: Store, target: Target, progress: Progress = quiet, costs: Costs | None = None, what_if: WhatIf | None = None
) -> Plan:
    """With `costs`, the plan also explains itself, which takes the sets of the other reaches too."""
    rounds = Rounds(store)
    cut = current_cut(store, rounds)
    draft = Draft(store, rounds.ledger, cut, progress)
    draft.name(named_places(store, target, cut, progress), target)
    draft.rebuild(faster_strategy(store, draft))
    planned = draft.plan()
    if costs:
        explainer = Explainer(store, rounds.ledger, cut, draft.named, target, progress)
        planned.explanation = explainer.explain(draft.closure, costs, what_if or WhatIf())
    return planned


def weigh(store: Store, target: Target, costs: Costs, what_if: WhatIf, progress: Progress = quiet) -> Explanation:
    """Counts and prices alone, to choose a reach by."""
    rounds = Rounds(store)
    cut = current_cut(store, rounds)
    named = named_places(store, target, cut, progress)
    return Explainer(store, rounds.ledger, cut, named, target, progress).explain(None, costs, what_if)


def plan_undo(store: Store, recovery: str, progress: Progress = quiet) -> Plan:
    rounds = Rounds(store)
    cut = current_cut(store, rounds)
    draft = Draft(store, rounds.ledger, cut, progress, undoing=recovery)
    draft.rebuild(faster_strategy(store, draft))
    return draft.plan()


def history(store: Store) -> list[past.PastRecovery]:
    return past.history(store.objects, Rounds(store).refresh())


def why(store: Store, action: str | None, partition: str | None, key: str | None, limit: int) -> Chain:
    rounds = Rounds(store)
    cut = current_cut(store, rounds)
    provenance = Provenance(store, rounds.ledger, cut)
    if action is not None and key is None:
        return provenance.chain(locate(store, [action], partition, cut), None, limit)
    if action is not None or partition is None or key is None:
        raise Refused("ask why about either an action, or a key with its partition.")
    return provenance.chain(provenance.contributors((partition, key), max(cut)), (partition, key), limit)


def state_at(store: Store, partition: str | None, action: str) -> tuple[str, dict[str, object]]:
    """A partition, by default the action's own, and its JSON values at that action."""
    rounds, lineage = Rounds(store), ViewLineage(store)
    cut = current_cut(store, rounds)
    is_there = any(name == partition for name, _ in lineage.find([action], cut)[action])
    entry = lineage.entries(locate(store, [action], partition if is_there else None, cut), cut)[0]
    partition = entry.action.partition if partition is None else partition
    return partition, Provenance(store, rounds.ledger, cut).state_at(partition, entry)


def envelope(store: Store, id: str | None = None, why: str = "") -> dict[str, Any]:
    """The fields that every command has."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = ""
    return {"id": id or f"r-{store.clock.secret()[:10]}", "by": user, "why": why}


def order(store: Store, command: Command, progress: Progress = quiet) -> dict[str, Any]:
    """Gives up when a journal stands still. The replayer would wait for it without end, saying that it is at work."""
    looked = store.clock.ticks()

    def watch(stage: str, done: int, total: int) -> None:
        nonlocal looked
        progress(stage, done, total)
        if stage != admin.REPAIRED and store.clock.ticks() - looked > store.timeout_seconds:
            try:
                store.catch_up()
            except Unavailable as error:
                raise Unavailable(
                    f"the command {command.id} is held up: {error} It may still take effect, and `unpoison history` "
                    "shows whether it did."
                ) from error
            looked = store.clock.ticks()

    return admin.send(store, msgspec.json.decode(command.model_dump_json(exclude_none=True)), watch)
