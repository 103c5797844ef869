"""`unpoison report`."""

from typing import Annotated

import typer

from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson, text
from unpoison.cli.render import output


def report(
    recovery: Annotated[str, typer.Argument(callback=text, help="The recovery's id.")], as_json: AsJson = False
) -> None:
    """Write a recovery's account in Markdown, for a post-mortem."""
    from unpoison.cli.render.postmortem import account
    from unpoison.core.own_partitions import in_ledger
    from unpoison.core.redo_ids import redo_group
    from unpoison.history.round_store import RoundStore
    from unpoison.records import effects
    from unpoison.records.findings import read_findings

    with connected() as operator:
        store, past, stored = operator.store, operator.past_recovery(recovery), operator.stored_report(recovery)
        members = list(RoundStore(store).refresh().by_id[recovery].members())
        refs = {(member.shard, member.offset) for member in members}
        findings = [finding for finding in read_findings(store) if (finding.shard, finding.offset) in refs]
        runs = (effects.run_of(store, one.keys[0], one.id) for one in members if one.keys and in_ledger(one.partition))
        records = sorted((effects.record_of(store, run) for run in runs if run), key=lambda record: record.reversible)
        children = store.lineage.children([redo_group(recovery)], store.catch_up())
        lines = list(account(past, stored, findings, records, sum(kind == "part_of" for _, kind, _ in children)))
    if as_json:
        return output.document({"markdown": "\n".join(lines) + "\n"})
    for line in lines:
        output.say(line)
