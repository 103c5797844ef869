"""`unpoison log`."""

import shutil
import sys
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson, OnePartition, text
from unpoison.cli.render import output
from unpoison.cli.render.progress import showing
from unpoison.core.progress import Progress, quiet

if TYPE_CHECKING:
    from unpoison.history.store import Store

_SPOOL_BYTES = 8 << 20
_WIDTH = 140
_SHOWN_OPS = 5


def log(
    partition: OnePartition = None,
    grep: Annotated[
        str | None, typer.Option(metavar="TEXT", callback=text, help="Only actions that hold this text, in any case.")
    ] = None,
    refused: Annotated[bool, typer.Option("--refused", help="Only refused records.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Unpoison's own partitions too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List actions with their verdicts.

    They come shard by shard, so each partition's are in order.
    """
    if not as_json:
        listed = 0
        with connected() as operator:
            store = operator.store
            for entry in _entries(store, partition, grep, refused, everything, quiet):
                _show(entry, grep)
                listed += 1
        return output.say((f"{output.count(listed, 'record')}.", "dim"))
    # Memory does not follow the log, and a failure halfway leaves no half of a document.
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        with connected() as operator, showing("reading the history") as progress:
            store = operator.store
            spool.write(b'{"actions":[')
            for number, entry in enumerate(_entries(store, partition, grep, refused, everything, progress)):
                spool.write((b"," if number else b"") + output.encoded(entry))
            spool.write(b"]}\n")
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout.buffer)


def _entries(
    store: "Store", partition: str | None, grep: str | None, only_refused: bool, everything: bool, progress: Progress
) -> Iterator[dict[str, Any]]:
    from unpoison.core.own_partitions import is_own
    from unpoison.history.browse import browse
    from unpoison.history.round_store import RoundStore

    positions = store.catch_up()
    recoveries = RoundStore(store).refresh()
    for written in browse(
        store, positions, partition, lambda done, total: progress("reading the history", done, total)
    ):
        verdict, home = written.verdict, written.fields.get("partition")
        if partition is None and not everything and isinstance(home, str) and is_own(home):
            continue
        if (verdict.status == "refused" or not only_refused) and (grep is None or written.has_anywhere(grep)):
            # These come last, so that no action can state its own verdict.
            yield written.fields | {
                "verdict": verdict.status,
                "reason": verdict.explain() if verdict.reason else None,
                "misfits": verdict.misfits,
                "held_by": recoveries.holders((written.shard, written.offset)),
                "kept_by": recoveries.revisers((written.shard, written.offset), amending=False),
                "amended_by": recoveries.revisers((written.shard, written.offset), amending=True),
                "amended": written.amended,
                "shard": written.shard,
                "offset": written.offset,
            }


def _show(entry: dict[str, Any], grep: str | None) -> None:
    def field(name: str) -> str:
        value = entry.get(name) or ""
        return value if isinstance(value, str) else output.shown(value, 60)

    status = (entry["verdict"], {"applied": "green", "refused": "red"}.get(entry["verdict"], "dim"))
    if entry["held_by"] and entry["verdict"] == "applied":
        status = (f"held out by {', '.join(entry['held_by'])}", "yellow")
    elif entry["amended_by"]:
        status = (f"amended by {', '.join(entry['amended_by'])}", "cyan")
    elif entry["kept_by"]:
        status = (f"kept by {', '.join(entry['kept_by'])}", "green")
    about = [f"{word} {field(name)}" for word, name in (("in", "partition"), ("by", "agent")) if field(name)]
    about += [f"({what})"] if (what := f"{field('kind')} {field('name')}".strip()) else []
    ref = f"  shard {entry['shard']}, offset {entry['offset']}"
    output.say((field("id") or "(no id)", "bold"), "".join(f" {part}" for part in about), ": ", status, (ref, "dim"))
    for problem in filter(None, (entry["reason"], *entry["misfits"])):
        output.say("    ", (problem, "red"))
    _show_content(entry, "    ", grep)
    if entry["amended"]:
        output.say(("    as amended:", "cyan"))
        _show_content(entry["amended"], "      ", grep)


def _show_content(fields: dict[str, Any], indent: str, grep: str | None) -> None:
    details = [f"{name} {output.shown(fields[name])}" for name in ("record", "output") if fields.get(name) is not None]
    ops = fields["ops"] if isinstance(fields.get("ops"), list) else []
    for detail in details + [_op(op) for op in ops[:_SHOWN_OPS]]:
        output.say(indent, _excerpt(detail, grep))
    if len(ops) > _SHOWN_OPS:
        output.say(f"{indent}... and {output.count(len(ops) - _SHOWN_OPS, 'more op')}")


def _op(op: Any) -> str:
    if not isinstance(op, dict):
        return output.shown(op)
    return f"{op.get('op')} {op.get('key')}" + (f" {output.shown(op['value'])}" if "value" in op else "")


def _excerpt(detail: str, grep: str | None) -> str:
    """The start of a long line, or its part around what was searched for."""
    found = detail.lower().find(grep.lower()) if grep else -1
    if len(detail) > _WIDTH and found > _WIDTH // 2:
        detail = f"{detail[:30]}...{detail[found - 30 :]}"
    return output.cut(detail, _WIDTH)
