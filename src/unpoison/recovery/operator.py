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
from unpoison.history.round_store import RoundStore
from unpoison.history.store import Store
from unpoison.recovery import past
from unpoison.recovery.draft import Draft, current_positions
from unpoison.recovery.explanation import Costs, Explainer
from unpoison.recovery.selection import locate, named_refs
from unpoison.recovery.strategy import faster_strategy


def plan(
    store: Store, target: Target, progress: Progress = quiet, costs: Costs | None = None, what_if: WhatIf | None = None
) -> Plan:
    """With `costs`, the plan also explains itself, which takes the sets of the other reaches too."""
    rounds = RoundStore(store)
    positions = current_positions(store, rounds)
    draft = Draft(store, rounds.recoveries, positions, progress)
    draft.name(named_refs(store, target, positions, progress), target)
    draft.rebuild(faster_strategy(store, draft))
    planned = draft.plan()
    if costs:
        explainer = Explainer(store, rounds.recoveries, positions, draft.named, target, progress)
        planned.explanation = explainer.explain(draft.closure, costs, what_if or WhatIf())
    return planned


def weigh(store: Store, target: Target, costs: Costs, what_if: WhatIf, progress: Progress = quiet) -> Explanation:
    """Counts and prices alone, to choose a reach by."""
    rounds = RoundStore(store)
    positions = current_positions(store, rounds)
    named = named_refs(store, target, positions, progress)
    return Explainer(store, rounds.recoveries, positions, named, target, progress).explain(None, costs, what_if)


def plan_undo(store: Store, recovery: str, progress: Progress = quiet) -> Plan:
    rounds = RoundStore(store)
    positions = current_positions(store, rounds)
    draft = Draft(store, rounds.recoveries, positions, progress, undoing=recovery)
    draft.rebuild(faster_strategy(store, draft))
    return draft.plan()


def history(store: Store) -> list[past.PastRecovery]:
    return past.history(store.objects, RoundStore(store).refresh())


def why(store: Store, action: str | None, partition: str | None, key: str | None, limit: int) -> Chain:
    rounds = RoundStore(store)
    positions = current_positions(store, rounds)
    provenance = Provenance(store, rounds.recoveries, positions)
    if action is not None and key is None:
        return provenance.chain(locate(store, [action], partition, positions), None, limit)
    if action is not None or partition is None or key is None:
        raise Refused("ask why about either an action, or a key with its partition.")
    return provenance.chain(provenance.contributors((partition, key), max(positions)), (partition, key), limit)


def state_at(store: Store, partition: str | None, action: str) -> tuple[str, dict[str, object]]:
    """A partition, by default the action's own, and its JSON values at that action."""
    rounds, lineage = RoundStore(store), ViewLineage(store)
    positions = current_positions(store, rounds)
    is_there = any(name == partition for name, _ in lineage.find([action], positions)[action])
    entry = lineage.entries(locate(store, [action], partition if is_there else None, positions), positions)[0]
    partition = entry.action.partition if partition is None else partition
    return partition, Provenance(store, rounds.recoveries, positions).state_at(partition, entry)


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

    def watch(activity: str, done: int, total: int) -> None:
        nonlocal looked
        progress(activity, done, total)
        if activity != admin.REPAIRED and store.clock.ticks() - looked > store.timeout_seconds:
            try:
                store.catch_up()
            except Unavailable as error:
                raise Unavailable(
                    f"the command {command.id} is held up: {error} It may still take effect, and `unpoison history` "
                    "shows whether it did."
                ) from error
            looked = store.clock.ticks()

    return admin.send(store, msgspec.json.decode(command.model_dump_json(exclude_none=True)), watch)
