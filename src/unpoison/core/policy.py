"""What becomes of a finding: the rule for its check, and the state that decisions and recoveries leave it in."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from unpoison.core.findings import Finding
from unpoison.core.reach import Reach
from unpoison.core.recovery_index import RecoveryIndex

Response = Literal["report", "quarantine", "recover"]
State = Literal["open", "quarantined", "dismissed", "recovered"]

OPERATOR = "operator"
"""The check that an operator's own findings name."""
FAILED = ".failed"
HOLDING = ("quarantine", "recover")
"""The decisions that quarantine a finding. Under `recover`, an automatic recovery has yet to be tried."""
AUTOMATIC = "auto-"
"""With a finding's id, the id of its automatic recovery."""

_MILDEST_FIRST: tuple[Response, ...] = ("report", "quarantine", "recover")
_HOUR_SECONDS = 3600


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    action: Response
    min_score: Annotated[float, Meta(ge=0, le=1)] | None = None
    max_removed: Annotated[int, Meta(ge=1)] | None = None
    max_per_hour: Annotated[int, Meta(ge=1)] | None = None
    reach: Reach = "context"

    def __post_init__(self) -> None:
        if self.action == "recover":
            if missing := [
                name for name in ("min_score", "max_removed", "max_per_hour") if getattr(self, name) is None
            ]:
                raise ValueError(f"automatic recovery needs its limits: set {', '.join(missing)}")
        elif self.max_removed or self.max_per_hour or self.reach != "context":
            raise ValueError('max_removed, max_per_hour and reach go only with action = "recover"')


Rules = Mapping[str, Rule]


def takes_rule(check: str) -> bool:
    """A check that failed says nothing of the action, and an operator says what is to be done."""
    return check != OPERATOR and not check.endswith(FAILED)


def response(finding: Finding, *policies: Rules) -> Response:
    """The mildest that any of the policies asks for."""

    def under(rule: Rule | None) -> Response:
        return (
            rule.action if rule and takes_rule(finding.check) and finding.score >= (rule.min_score or 0) else "report"
        )

    return min((under(rules.get(finding.check)) for rules in policies), key=_MILDEST_FIRST.index)


def obstacle(
    finding: Finding, rule: Rule, recoveries: RecoveryIndex, findings: Mapping[str, Finding], now: float
) -> str | None:
    """Why an action that no recovery holds out may not be recovered automatically. Its size is for the round to judge."""
    if recoveries.revisers((finding.shard, finding.offset), amending=False):
        return "an earlier recovery has kept this action on purpose"
    if (
        len(recoveries.live_spans(finding.shard, finding.offset)) > 1
        or len(recoveries.versions((finding.shard, finding.offset))) > 1
    ):
        return "an operator has undone a recovery of this action"
    recent = sum(
        now - recovery.first.time < _HOUR_SECONDS
        for identity, recovery in recoveries.by_id.items()
        if identity.startswith(AUTOMATIC)
        and (cause := findings.get(identity.removeprefix(AUTOMATIC)))
        and cause.check == finding.check
    )
    if recent >= (rule.max_per_hour or 0):
        return f"the check has used up its max_per_hour of {rule.max_per_hour}"
    return None


def state_of(finding: Finding, decided: str | None, recoveries: RecoveryIndex) -> State:
    """`decided` is the word of the latest decision on the finding."""
    ref = finding.shard, finding.offset
    # A check has seen only the original. An operator may quarantine the amendment too.
    amended = recoveries.revisers(ref, amending=True) and not (finding.check == OPERATOR and decided in HOLDING)
    if amended or recoveries.holders(ref):
        return "recovered"
    if decided == "dismiss":
        return "dismissed"
    return "quarantined" if decided in HOLDING and finding.offset >= recoveries.horizon[finding.shard] else "open"
