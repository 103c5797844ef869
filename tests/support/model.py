"""What a swarm must do, said as plainly as possible, for tests to judge the product by.

The model is a list of records and a list of recoveries. Values, contributors and removed sets are
worked out from the start of the list whenever they are asked for. It imports nothing from the
product, and it is slow on purpose.

    model = Model(shard_of)
    then = model.now()                            # when an agent reads
    action = Action("a2", "acme", reads=(Read(then, "rates", key="eur"),), ops=(...))
    assert verdict in model.verdicts(action)      # one verdict, or two where both are right
    model.publish(action, verdict)
    model.recover("r1", [("rates", "a1")], "context")
    model.sweep()
    model.undo("r1")
    model.state()
"""

import math
import re
from dataclasses import dataclass, field

REACHES = ("only", "data", "context", "partition")
APPLIED, DUPLICATE, INVALID, TAINTED = "applied", "duplicate", "invalid", "tainted"
ABSENT = object()


@dataclass(frozen=True)
class Moment:
    """How many records had been folded, and which actions were held out."""

    records: int
    held: frozenset


@dataclass(frozen=True)
class Read:
    """A read of one key, or of every key under a prefix."""

    moment: Moment
    partition: str
    key: str | None = None
    prefix: str | None = None

    def covers(self, key):
        return key == self.key if self.prefix is None else key.startswith(self.prefix)


@dataclass(frozen=True)
class Action:
    """Ops are (op, key, value). An action that is not valid still has an id and links."""

    id: str
    partition: str
    ops: tuple = ()
    reads: tuple = ()
    parents: tuple = ()
    follows: str | None = None
    valid: bool = True

    @property
    def ref(self):
        return (self.partition, self.id)


@dataclass
class Recovery:
    """`members` is what every shard knows: the first set, and the accepted actions added since."""

    named: frozenset
    reach: str
    records: int  # The length of the log when it was made.
    members: frozenset = frozenset()
    caught: set = field(default_factory=set)  # Refused since, by a shard that could see the link.


class MisfitError(Exception):
    """The op does not fit the value."""


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    old = target if isinstance(target, dict) else {}
    untouched = {name: value for name, value in old.items() if name not in patch}
    return untouched | {name: merged(old.get(name), value) for name, value in patch.items() if value is not None}


def summed(old, value):
    if type(old) not in (int, float) or type(value) not in (int, float):
        raise MisfitError
    try:
        total = old + value
    except OverflowError:
        raise MisfitError from None
    if isinstance(total, float) and not math.isfinite(total):
        raise MisfitError
    return total


def after_op(old, op, value):
    """The key's next value. Either may be ABSENT."""
    if op == "set":
        return value
    if op == "delete":
        return ABSENT
    if op == "incr":
        return summed(0 if old is ABSENT else old, value)
    if op == "merge":
        return merged(None if old is ABSENT else old, value)
    assert op == "append", op
    if old is ABSENT:
        return [value]
    if not isinstance(old, list):
        raise MisfitError
    return [*old, value]


def exact(value):
    """A form of a JSON value that tells 1, 1.0 and true apart, which == does not."""
    if isinstance(value, dict):
        return {name: exact(item) for name, item in value.items()}
    if isinstance(value, list):
        return [exact(item) for item in value]
    return value if value is ABSENT else (type(value).__name__, value)


def changes(before, after):
    """{(partition, key): {"before": ..., "after": ...}}, with an absent side left out."""
    found = {}
    for partition in before.keys() | after.keys():
        old, new = before.get(partition, {}), after.get(partition, {})
        for key in old.keys() | new.keys():
            if exact(old.get(key, ABSENT)) != exact(new.get(key, ABSENT)):
                sides = {"before": old, "after": new}
                found[partition, key] = {name: s[key] for name, s in sides.items() if key in s}
    return found


def without_examples(warnings):
    return [re.sub(r", such as [^.]*", "", text) for text in warnings]


class Model:
    """One swarm. Actions are named by (partition, id)."""

    def __init__(self, shard_of):
        self.shard_of = shard_of
        self.log = []  # (action, verdict), without duplicates
        self.standing = {}

    # State

    def held(self):
        return frozenset(ref for recovery in self.standing.values() for ref in recovery.members)

    def now(self):
        return Moment(len(self.log), self.held())

    def live(self, moment):
        return [
            action
            for action, verdict in self.log[: moment.records]
            if verdict == APPLIED and action.ref not in moment.held
        ]

    def state(self, moment=None):
        return self._fold(moment or self.now())[0]

    def misfits(self, moment=None):
        """(action, index) of each live op that changed nothing because it did not fit."""
        return self._fold(moment or self.now())[1]

    def _fold(self, moment):
        values, misfits = {}, []
        for action in self.live(moment):
            for index, (op, key, value) in enumerate(action.ops):
                where = (action.partition, key)
                try:
                    values[where] = after_op(values.get(where, ABSENT), op, value)
                except MisfitError:
                    misfits.append((action.ref, index))
        state = {}
        for (partition, key), value in values.items():
            if value is not ABSENT:
                state.setdefault(partition, {})[key] = value
        return state, misfits

    # Dependence

    def contributors(self, read):
        by_key = {}
        for action in self.live(read.moment):
            for op, key, _ in action.ops:
                if action.partition == read.partition and read.covers(key):
                    earlier = set() if op in ("set", "delete") else by_key.get(key, set())
                    by_key[key] = earlier | {action.ref}
        return set().union(*by_key.values())

    def depends(self, action, refs, reach):
        """Whether the action has a direct link, of a kind that the reach follows, to any of refs."""
        if reach == "only":
            return False
        ids = {action_id for _, action_id in refs}
        return (
            any(parent in ids for parent in action.parents)
            or (reach != "data" and action.follows in ids)
            or any(self.contributors(read) & refs for read in action.reads)
        )

    def closure(self, named, reach, records=None):
        """The set, refused actions included. The partition rule stops after `records` records."""
        members = set(named)
        while True:
            more = {action.ref for action, _ in self.log if self.depends(action, members, reach)}
            if reach == "partition":
                spoiled = set()
                for action, verdict in self.log[:records]:
                    if action.partition in spoiled:
                        more.add(action.ref)
                    if verdict == APPLIED and action.ref in members:
                        spoiled.add(action.partition)
            if more <= members:
                return frozenset(members)
            members |= more

    def accepted(self, refs):
        """Those of refs that are listed as removed: the accepted ones, in log order."""
        return [a.ref for a, verdict in self.log if verdict == APPLIED and a.ref in refs]

    def _due(self, recovery):
        return self.closure(recovery.named, recovery.reach, recovery.records)

    # Publishing

    def first_verdict(self, ref):
        return next((verdict for action, verdict in self.log if action.ref == ref), None)

    def _shard_can_tell(self, action, recovery):
        shard = self.shard_of(action.partition)
        here = {ref for ref in recovery.caught if self.shard_of(ref[0]) == shard}
        return self.depends(action, recovery.members | here, recovery.reach)

    def verdicts(self, action):
        """The verdicts that the action may get if it is published now."""
        if self.first_verdict(action.ref):
            return {DUPLICATE}
        if not action.valid:
            return {INVALID}
        recoveries = self.standing.values()
        if any(self._shard_can_tell(action, recovery) for recovery in recoveries):
            return {TAINTED}
        if any(self.depends(action, self._due(r), r.reach) for r in recoveries):
            return {TAINTED, APPLIED}  # If it is applied, the next sweep takes it.
        return {APPLIED}

    def publish(self, action, verdict):
        """Add the action with the verdict that it got, which must be one that it may get."""
        allowed = self.verdicts(action)
        assert verdict in allowed, f"{action} was {verdict}, and must be one of {allowed}"
        if verdict == DUPLICATE:
            return
        for recovery in self.standing.values():
            if self._shard_can_tell(action, recovery):
                recovery.caught.add(action.ref)
        self.log.append((action, verdict))

    # Rounds

    def plan(self, named, reach):
        """What a recovery would remove, what it would change, and what it would warn of."""
        members = self.closure(named, reach)
        after = self.state(Moment(len(self.log), self.held() | members))
        removed = self.accepted(members)
        return removed, changes(self.state(), after), list(self._warnings(named, removed))

    def _warnings(self, named, removed):
        """Without the examples that a warning gives, as any would do."""
        if already := self.held().intersection(removed):
            yield (
                f"earlier recoveries already hold out {len(already):,} of these {len(removed):,} actions. "
                "Those come back only when every recovery that holds them is undone."
            )
        if left := self.accepted(self.closure(named, "context") - self.held() - set(removed)):
            yield (
                f"left in place: {len(left):,} of the actions that depend on the poison. "
                "Reach `context`, with no key ignored, would take them."
            )

    def recover(self, name, named, reach):
        """Make a recovery, and return its plan."""
        plan = self.plan(named, reach)
        members = self.closure(named, reach)
        self.standing[name] = Recovery(frozenset(named), reach, len(self.log), members)
        return plan

    def undo(self, name):
        """Drop a recovery, and return the changes."""
        before = self.state()
        del self.standing[name]
        return changes(before, self.state())

    def slipped(self, name):
        """The accepted actions that the recovery has yet to extend over."""
        recovery = self.standing[name]
        return self.accepted(self._due(recovery) - recovery.members)

    def extend(self, name):
        self.standing[name].members |= set(self.slipped(name))

    def sweep(self):
        for name in self.standing:
            self.extend(name)
