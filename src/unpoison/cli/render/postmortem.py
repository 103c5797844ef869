"""A recovery's account in Markdown. Agents' text appears only inside code spans."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from unpoison.cli.render.actions import by_grounds
from unpoison.cli.render.conversations import turns
from unpoison.cli.render.output import count, cut, safe, shown
from unpoison.cli.render.plans import nothing_left
from unpoison.core import graphs
from unpoison.core.effects import EffectRecord
from unpoison.core.findings import Finding
from unpoison.core.fold import ABSENT
from unpoison.core.plans import Report
from unpoison.recovery.past import PastRecovery

_ROWS = 40
_IDS = 10
_DRAWN_STEPS = 60
_WIDTH = 200


def code(text: str) -> str:
    text = safe(cut(text, _WIDTH)) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _value(value: Any) -> str:
    return "absent" if value is ABSENT else code(shown(value))


def _table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    if listed := list(rows):
        yield from ("", f"## {title}", "")
        for row in (head, ["---"] * len(head), *listed[:_ROWS]):
            yield "| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |"
        if len(listed) > _ROWS:
            yield from ("", f"And {count(len(listed) - _ROWS, 'more row')}.")


def account(
    past: PastRecovery, report: Report | None, findings: Sequence[Finding], effects: Sequence[EffectRecord], redone: int
) -> Iterator[str]:
    yield from (f"# Recovery {code(past.id)}", "")
    yield f"- Ordered at {past.time}" + _signature(past.by, past.why)
    yield f"- Named {_some(past.named)}"
    yield f"- Removed {count(past.removed, 'action')} at reach `{past.reach}`, {past.extended:,} of them later, by the sweep"
    if past.amended or past.kept:
        yield f"- Amended {count(past.amended, 'action')}, and kept {past.kept:,} that the poison reached"
    for partition, key in past.ignore:
        yield f"- Ignored the reads of {code(key)} in {code(partition)}"
    if report:
        if report.rehearsed:
            yield f"- Ran {count(report.rehearsed, 'step')} again, in rehearsal"
        yield _left(report)
        yield f"- Changed {count(len(report.changes), 'key')} by {report.strategy} in {report.seconds:.2f} s"
        yield f"- Paused the view for {report.pause_seconds:.3f} s"
        yield from (f"- Warned: {code(warning)}" for warning in report.warnings)
    if redone:
        yield f"- Had {count(redone, 'step')} redone"
    if past.failed:
        yield f"- **Left poison**: {code(past.failed)}"
    yield (
        f"- **Undone** at {past.undone.time}{_signature(past.undone.by, past.undone.why)}"
        if past.undone
        else "- Still stands"
    )
    if report:
        yield from _conversations_and_items(report)
    yield from _table(
        "Findings",
        ["Action", "Agent", "Check", "Score", "Reason"],
        (
            [code(one.action), code(one.agent), code(one.check), f"{one.score:.2f}", code(one.reason)]
            for one in findings
        ),
    )
    yield from _table(
        "Effects, as they stand now",
        ["Key", "Effect", "Input", "Status", "Compensation"],
        ([code(one.key), code(one.name), _value(one.input), one.status, _compensation(one)] for one in effects),
    )
    if report:
        yield from _decisions(report)
        yield from _spread(report)
        rows = ([code(one.partition), code(one.key), _value(one.before), _value(one.after)] for one in report.changes)
        yield from _table("Changes", ["Partition", "Key", "Before", "After"], rows)


def _conversations_and_items(report: Report) -> Iterator[str]:
    changes = report.conversations
    yield from _table("Conversations", ["Thread", "Turns"], ([code(one.thread), turns(one)] for one in changes))
    answers = (
        [code(one.thread), *("" if text is None else _value(text) for text in (told.question, told.before, told.after))]
        for one in changes
        for told in one.answers
    )
    yield from _table("Answers that are changed or gone", ["Thread", "Asked", "Was told", "Now says"], answers)
    lost = ([code(one.thread), _value(text)] for one in changes for text in one.said_lost)
    yield from _table("Messages that people lost", ["Thread", "Message"], lost)
    items = (
        [code(".".join(one.namespace)), code(one.key), _value(one.before), _value(one.after)] for one in report.items
    )
    yield from _table("Store items", ["Namespace", "Key", "Before", "After"], items)


def _some(ids: Sequence[str]) -> str:
    return ", ".join(map(code, ids[:_IDS])) + f" and {len(ids) - _IDS:,} more" * (len(ids) > _IDS)


def _left(report: Report) -> str:
    if report.left:
        return f"- **Left in place** {count(len(report.left), 'known dependent')} of the poison: {_some(report.left)}"
    return f"- {nothing_left(report)}"


def _decisions(report: Report) -> Iterator[str]:
    for title, amended in (("Amended", True), ("Kept", False)):
        groups = by_grounds(report, amended=amended).items()
        yield from _table(
            title, ["Grounds", "Count", "Actions"], ([words, len(ids), _some(ids)] for words, ids in groups)
        )
    reasons = ([code(identity), code(reason)] for identity, reason in report.reasons.items())
    yield from _table("Could not be healed", ["Action", "Reason"], reasons)


def _signature(by: str, why: str) -> str:
    return (f" by {code(by)}" if by else "") + (f", because {code(why)}" if why else "")


def _compensation(record: EffectRecord) -> str:
    return (
        "**irreversible**"
        if not record.reversible
        else "done"
        if record.status == "compensated"
        else record.compensation or "none"
    )


def _spread(report: Report) -> Iterator[str]:
    groups = Counter((step.agent, step.partition) for step in report.steps).most_common()
    yield from _table(
        "Spread",
        ["Agent", "Partition", "Removed"],
        ([code(agent), code(name), steps] for (agent, name), steps in groups),
    )
    # The drawing has only removed actions, which after a heal are a small part of the spread.
    if 1 < len(report.steps) <= _DRAWN_STEPS and not report.amended:
        yield from ("", "```mermaid", *graphs.mermaid(report.steps).splitlines(), "```")
