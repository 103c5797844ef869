"""A plan's lists of actions, for people: those that go, those that stay, and why."""

from collections.abc import Iterator, Mapping

from unpoison.cli.render.output import Line, count, cut
from unpoison.core.plans import Plan, Removal
from unpoison.core.revisions import Grounds

SHOWN = 30
_IDS_A_LINE = 5
_CAUSES = {
    "named": "named as poison",
    "parent": "used the content of {source}",
    "follows": "had {source} in its context",
    "part_of": "is part of {source}",
    "turn": "belongs to one turn with {source}",
    "partition": "came after {source} in its partition",
    "read": "read {key} in {partition}, written by {source}",
}
_AMENDED: dict[Grounds, str] = {"operator": "corrected by the operator", "rerun": "run again, with a new result"}
_KEPT: dict[Grounds, str] = {
    "judge": "on a judge's word",
    "operator": "on the operator's word",
    "person": "a person's input",
    "rerun": "run again, with the same result",
}


def by_grounds(plan: Plan, amended: bool) -> dict[str, list[str]]:
    """The amended or the kept actions, under the words for what vouches for them. The least certain come first."""
    ids, wording = (plan.amended, _KEPT | _AMENDED) if amended else (plan.kept, _KEPT)
    groups = {words: [one for one in ids if plan.grounds[one] == grounds] for grounds, words in wording.items()}
    return {words: group for words, group in groups.items() if group}


def grounds_lines(plan: Plan, *, amended: bool) -> Iterator[Line]:
    for words, ids in by_grounds(plan, amended=amended).items():
        yield [f"  {len(ids):,} ", (f"{words}:", "dim")]
        yield from (["  ", *line] for line in id_lines(ids, "cyan" if amended else "green"))


def removal_lines(steps: list[Removal], reasons: Mapping[str, str], *, undoing: bool = False) -> Iterator[Line]:
    shown = steps[:SHOWN]
    doers = [cut(f"{step.agent}: {step.name}" if step.name else step.agent, 40) for step in shown]
    id_width, doer_width = min(max((len(step.id) for step in shown), default=0), 40), max(map(len, doers), default=0)
    for step, doer in zip(shown, doers, strict=True):
        yield ["  ", (step.id.ljust(id_width), "red"), f"  {doer.ljust(doer_width)}  ", (_why(step, undoing), "dim")]
        if step.id in reasons:
            yield [f"    {reasons[step.id]}"]
    yield from rest(len(steps) - SHOWN, "action")


def _why(step: Removal, undoing: bool) -> str:
    if undoing and step.cause == "named":
        return "was redone for the recovery"
    partition, key = step.through or ("", "")
    return _CAUSES[step.cause].format(source=step.source, partition=partition, key=key)


def id_lines(ids: list[str], style: str) -> Iterator[Line]:
    for start in range(0, min(len(ids), SHOWN), _IDS_A_LINE):
        yield ["  ", ("  ".join(ids[start : start + _IDS_A_LINE]), style)]
    yield from rest(len(ids) - SHOWN, "action")


def rest(hidden: int, noun: str) -> Iterator[Line]:
    if hidden > 0:
        yield [(f"  ... and {count(hidden, f'more {noun}')}; --json lists them all.", "dim")]
