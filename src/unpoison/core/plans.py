"""What a recovery would do, and what it did."""

from typing import Any, Literal

from msgspec import UNSET, Struct

from unpoison.core.effects import EffectRecord
from unpoison.core.prices import Pricing
from unpoison.core.reach import Reach
from unpoison.core.revisions import Grounds

Strategy = Literal["replay", "rollback"]


class Change(Struct, frozen=True, gc=False):
    """One key, before and after. A side on which the key does not exist is `unpoison.ABSENT`."""

    partition: str
    key: str
    before: Any = UNSET
    after: Any = UNSET


class Removal(Struct, frozen=True, omit_defaults=True, gc=False):
    """A removed action, and why: it was `named`, or depends on `source` by `read`, `parent`, `follows` and so on."""

    id: str
    partition: str
    agent: str
    name: str | None
    cause: str
    source: str | None = None
    through: tuple[str, str] | None = None
    """For a read, the partition and the key."""


class Replayed(Struct, frozen=True):
    """A shard was restored from `snapshot` (None: from nothing), and consumed again from `start` up to `end`."""

    shard: int
    snapshot: str | None
    trigger: str | None
    start: int
    end: int


class Spread(Struct, frozen=True):
    """Ignoring the reads of this key would keep `steps` steps."""

    partition: str
    key: str
    steps: int


class Explanation(Struct, frozen=True):
    counts: dict[Reach, int]
    exposed: list[str]
    """Steps that the plan keeps, though `context` reach would take them."""
    spread: list[Spread]
    pricing: Pricing


class Plan(Struct, kw_only=True):
    reach: Reach
    removed: list[str]
    restored: list[str] = []
    """What an undo makes live again."""
    kept: list[str] = []
    """The ids of the exposed actions that stay as they are, because something vouches for them."""
    amended: list[str] = []
    """The ids of the actions that stay, with new content. For an undo, those that get their earlier content back."""
    grounds: dict[str, Grounds] = {}
    """For each kept or amended action, what vouches for it: `rerun`, `judge`, `operator` or `person`."""
    reasons: dict[str, str] = {}
    """For a heal, why each removed action could be neither kept nor amended."""
    rehearsed: int = 0
    """For a heal, how many steps it ran again, in this call or in an earlier one that saved them."""
    left: list[str] = []
    """The ids of the actions that depend on the poison, and stay only because of a narrow reach or an ignored key."""
    changes: list[Change]
    steps: list[Removal]
    effects: list[EffectRecord] = []
    """What the removed steps did to the outside world, the irreversible first. For an undo, what was compensated."""
    warnings: list[str]
    explanation: Explanation | None = None


class Report(Plan, kw_only=True):
    """A plan as it was applied."""

    recovery: str
    strategy: Strategy
    replayed: list[Replayed]
    seconds: float
    pause_seconds: float
