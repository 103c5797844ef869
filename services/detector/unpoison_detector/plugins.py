"""Users' own checks, from the entry point group `unpoison.checks`."""

import copy
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from msgspec import UNSET, structs

from unpoison.formats.config import installed_checks
from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.checks.subject import Subject

Check = Callable[[Subject], Suspicion | None]

_FIELDS = ("id", "partition", "agent", "thread", "follows", "kind", "name", "input", "output", "cost", "time")


def load_plugins(off: Collection[str], taken: Collection[str], notices: list[str]) -> dict[str, Check]:
    checks: dict[str, Check] = {}
    for point in installed_checks():
        if point.name in off:
            continue
        try:
            if point.name in taken or point.name in checks:
                raise ValueError("another check has that name")
            checks[point.name] = partial(_call, point.load())
        except Exception as error:
            notices.append(f"the check {point.name} ({point.value}) does not run: {type(error).__name__}: {error}")
    return checks


def _call(check: Callable[[dict[str, Any]], Any], subject: Subject) -> Suspicion | None:
    action = subject.action
    ops = [{name: value for name, value in structs.asdict(op).items() if value is not UNSET} for op in action.ops]
    fields = {name: getattr(action, name) for name in _FIELDS} | {"parents": list(action.parents), "ops": ops}
    match answer := check(copy.deepcopy(fields)):
        case None:
            return None
        case (int() | float() as score, str() as reason) if 0 <= score <= 1:
            return Suspicion(float(score), reason)
    raise TypeError(f"it returned {clip(repr(answer), 80)}, not None or a score from 0 to 1 and a reason")
