"""From what an operator named to records of the log."""

from datetime import UTC, datetime

from msgspec import structs

from unpoison.core.action import MAX_NAME_BYTES
from unpoison.core.commands import Selector, Target
from unpoison.core.errors import Refused
from unpoison.core.layout import Positions, RecordRef
from unpoison.core.own_partitions import in_ledger, is_own, is_stand_in
from unpoison.core.progress import Progress
from unpoison.history.browse import Written, browse
from unpoison.history.store import Store


def some(names: list[str], limit: int = 5) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(repr(name[:MAX_NAME_BYTES]) for name in names[:limit]) + more


def locate(store: Store, ids: list[str], partition: str | None, positions: Positions) -> list[RecordRef]:
    refs: list[RecordRef] = []
    unknown = []
    for identity, copies in store.lineage.find(list(dict.fromkeys(ids)), positions).items():
        copies = [copy for copy in copies if partition in (None, copy[0])]
        # A misrouted record or a stand-in counts only where it is all there is of an id.
        copies = [
            (name, ref) for name, ref in copies if store.layout.shard_of(name) == ref[0] and not is_stand_in(name)
        ] or copies
        if len(partitions := sorted({name for name, _ in copies})) > 1:
            raise Refused(
                f"the id {identity!r} is in several partitions ({some(partitions)}). Name one with --partition."
            )
        refs += [ref for _, ref in copies]
        unknown += [] if copies else [identity]
    if unknown:
        where = "" if partition is None else f" in partition {partition!r}"
        raise Refused(
            f"no action{where} has the id {some(unknown)}; nothing was changed. `unpoison log --grep` finds ids."
        )
    return refs


def named_refs(store: Store, target: Target, positions: Positions, progress: Progress) -> list[RecordRef]:
    refs = locate(store, target.actions, target.partition, positions)
    if selector := target.select:
        history = browse(
            store, positions, target.partition, lambda done, total: progress("searching the history", done, total)
        )
        chosen = [
            (written.shard, written.offset)
            for written in history
            if _matches(selector, written.current(), target.partition)
        ]
        if not chosen:
            raise Refused(
                f"no applied action matches {selector.model_dump_json(exclude_none=True)}; nothing was changed."
            )
        refs += chosen
    return refs


def _matches(selector: Selector, written: Written, asked_for: str | None) -> bool:
    fields = written.fields
    if written.verdict.status != "applied" or selector.agent not in (None, fields["agent"]):
        return False
    # A range of time must not take sagas' records, answers or drill results. An effect is its agent's own doing.
    if asked_for is None and is_own(fields["partition"]) and not in_ledger(fields["partition"]):
        return False
    if selector.tool not in (None, fields.get("name")) and not _holds_result(written, selector):
        return False
    if selector.since or selector.until:
        try:
            moment = datetime.fromisoformat(fields.get("time") or "")
        except ValueError:
            return False
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        if moment < (selector.since or moment) or moment > (selector.until or moment):
            return False
    return selector.text is None or written.mentions(selector.text)


def _holds_result(written: Written, selector: Selector) -> bool:
    """A heal puts the result of a new call into the output of a graph's node."""
    output = written.fields.get("output") if written.fields.get("kind") == "node" else None
    return any(
        isinstance(one, dict)
        and (one.get("role"), one.get("name")) == ("tool", selector.tool)
        and (
            selector.text is None
            or structs.replace(written, fields={"output": one.get("content")}).mentions(selector.text)
        )
        for one in (output if isinstance(output, list) else [output])
    )
