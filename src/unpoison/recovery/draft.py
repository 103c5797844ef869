"""A round before it is decided: its set and its repair, at positions that move with the log."""

from collections.abc import Collection, Iterable, Iterator

from unpoison.core.commands import Target
from unpoison.core.dependence import Closure
from unpoison.core.effects import EffectRecord
from unpoison.core.errors import Refused
from unpoison.core.layout import KeyRef, Positions, RecordRef
from unpoison.core.own_partitions import READ_STAND_INS, UNATTRIBUTED, in_ledger
from unpoison.core.plans import Plan, Removal, Strategy
from unpoison.core.progress import Progress
from unpoison.core.recovery_index import Recovery, RecoveryIndex
from unpoison.core.rounds import Member, first_differences
from unpoison.core.verdicts import Entry
from unpoison.history.positions import strides
from unpoison.history.store import Store
from unpoison.records import effects
from unpoison.recovery.redone import redone_for
from unpoison.recovery.repair import Repair


def undoable(recoveries: RecoveryIndex, recovery: str) -> Recovery:
    found = recoveries.by_id.get(recovery)
    if found is None or found.first.kind != "recover":
        raise Refused(f"there is no recovery {recovery!r}; nothing was changed. `unpoison history` lists them.")
    if found.undo:
        raise Refused(f"the recovery {recovery!r} is undone already; nothing was changed.")
    if lost := next((one for one in found.members() if one.offset < recoveries.horizon[one.shard]), None):
        raise Refused(
            f"the recovery {recovery!r} stands for good: it holds {lost.id!r}, and shard {lost.shard} is pruned below offset "
            f"{recoveries.horizon[lost.shard]}. Nothing was changed."
        )
    return found


class Draft:
    def __init__(
        self,
        store: Store,
        recoveries: RecoveryIndex,
        positions: Positions,
        progress: Progress,
        *,
        undoing: str | None = None,
    ) -> None:
        self.positions = positions
        self.closure: Closure | None = None
        self.named: tuple[RecordRef, ...] = ()
        self.members: list[Member] = []
        self.warnings: list[str] = []
        self.repair = Repair(
            store, recoveries, recoveries.held(recoveries.round, undoing), self.warnings.append, progress
        )
        self._store, self._recoveries, self._progress, self._undoing = store, recoveries, progress, undoing
        self._lineage = store.lineage
        self._stale: set[KeyRef] = set()
        if undoing is not None:
            self._undo(undoable(recoveries, undoing))

    def _undo(self, recovery: Recovery) -> None:
        for before, after in zip(self._recoveries.held(self._recoveries.round), self.repair.held, strict=True):
            self._stale.update(first_differences(before, after))
        self.closure = Closure(self._lineage, self._recoveries, self._store.layout, self.positions, "only")
        self._hold_redone(self.closure, recovery.id, self.positions)

    def _hold_redone(self, closure: Closure, recovery: str, folded: Positions) -> None:
        self.named = tuple(redone_for(self._lineage, self._recoveries, recovery, self.positions))
        self._hold(closure.add(self.named), folded)

    def name(self, refs: Iterable[RecordRef], target: Target) -> None:
        """Start a recovery."""
        self.closure = Closure(
            self._lineage, self._recoveries, self._store.layout, self.positions, target.reach, ignore=target.ignore
        )
        self._progress("finding the set", 0, 0)
        self.named = tuple(refs)
        if any(offset < self._recoveries.horizon[shard] for shard, offset in self.named):
            raise Refused(
                "an action named is older than UNPOISON_RETENTION_SECONDS, and is pruned; nothing was changed."
            )
        self._hold(self.closure.add(self.named), self.positions)

    def extend(self, refs: Iterable[RecordRef], recovery: Recovery) -> None:
        first, recoveries = recovery.first, self._recoveries
        self.closure = Closure(
            self._lineage,
            recoveries,
            self._store.layout,
            self.positions,
            first.reach,
            ignore=first.ignore,
            began=first.barriers,
            known=lambda ref: recovery.id in recoveries.holders(ref),
        )
        self._hold(self.closure.add(refs), self.positions)

    def _hold(self, entries: Collection[Entry], folded: Positions) -> None:
        """Hold new members out. The repair has been folded up to `folded`."""
        for entry in entries:
            member = Member.of(entry)
            self.members.append(member)
            held = self.repair.held[entry.shard]
            if member.is_held and entry.offset not in held:
                held[entry.offset] = member
                late = entry.offset >= folded[entry.shard]
                self._stale.update(
                    key_ref for key_ref in member.key_refs() if not (late and key_ref in self.repair.values)
                )

    @property
    def stale(self) -> Collection[KeyRef]:
        """The keys that have yet to be folded again."""
        return self._stale

    def rebuild(self, strategy: Strategy) -> None:
        self.repair.rebuild(self._stale, self.positions, strategy)
        self._stale = set()

    def advance(self, positions: Positions) -> None:
        """Extend the set and the repair over what the view has gained."""
        for start, end in strides(self.positions, positions):
            self.positions = end
            gap = self._lineage.between(start, self.positions)
            if self.closure:
                self._hold(self.closure.advance(self.positions, gap), start)
                if self._undoing and any(entry.action.part_of for entry in gap):
                    self._hold_redone(self.closure, self._undoing, start)
            self.repair.advance(gap)
        self.rebuild("rollback")

    @property
    def removed(self) -> int:
        return sum(member.is_step for member in self.members)

    @property
    def needs_round(self) -> bool:
        """Refused actions alone change nothing."""
        return any(member.accepted for member in self.members)

    def effects(self) -> list[EffectRecord]:
        entries = list(self.closure.members.values()) if self.closure else []
        if not self._undoing:
            return effects.among(self._store, entries)
        undone = self._recoveries.by_id[self._undoing]
        intents = [(member.shard, member.offset) for member in undone.members() if in_ledger(member.partition)]
        earlier = effects.among(self._store, self._lineage.stream(intents, self.positions))
        return effects.among(self._store, entries) + [record for record in earlier if record.status == "compensated"]

    def plan(self) -> Plan:
        if self.closure is None:
            raise ValueError("a draft has no plan before it names something")
        steps, reach, restored = removals(self.closure), self.closure.reach, []
        if self._undoing:
            undone, held = self._recoveries.by_id[self._undoing], self.repair.held
            reach = undone.first.reach
            restored = [
                member.id for member in undone.members() if member.is_step and member.offset not in held[member.shard]
            ]
        return Plan(
            reach=reach,
            removed=[step.id for step in steps],
            restored=restored,
            changes=self.repair.changes(self.positions),
            steps=steps,
            effects=self.effects(),
            warnings=list(dict.fromkeys([*self.warnings, *self._held_already(), *_blind_spots(self._store)])),
        )

    def _held_already(self) -> Iterator[str]:
        before = self.repair.held_before
        count = sum(member.is_step and member.offset in before[member.shard] for member in self.members)
        if count and not self._undoing:
            yield (
                f"earlier recoveries already hold out {count:,} of these {self.removed:,} actions. Those come back only "
                "when every recovery that holds them is undone."
            )


def _blind_spots(store: Store) -> Iterator[str]:
    _, (count,) = store.view.values(store.layout.shard_of(UNATTRIBUTED[0]), [UNATTRIBUTED])
    if count and count.isdigit():
        yield (
            f"blind spot: {int(count):,} of the writes to a LangGraph Store came from no node, so what they rest on is "
            "unknown. `unpoison log --grep unattributed` lists them."
        )


def removals(closure: Closure) -> list[Removal]:
    steps = []
    for ref, entry in closure.members.items():
        if entry.is_step:
            action, cause = entry.action, closure.causes[ref]
            if cause.source and closure.members[cause.source].action.partition == READ_STAND_INS:
                cause = closure.causes[cause.source]
            source = closure.members[cause.source].action.id if cause.source else None
            steps.append(
                Removal(action.id, action.partition, action.agent, action.name, cause.kind, source, cause.key_ref)
            )
    return steps
