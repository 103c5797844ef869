"""`unpoison scan`."""

import os
import sys
from contextlib import nullcontext
from typing import Annotated

import typer

from unpoison.cli.options import AsJson
from unpoison.cli.render import output
from unpoison.cli.render.progress import showing
from unpoison.formats.choice import Format

_SHOWN_SKIPPED = 50
_FIELDS = ("action", "partition", "check", "score", "reason")


def scan(
    file: Annotated[str, typer.Argument(help="JSON Lines or JSON. With -, standard input.")],
    format: Annotated[Format | None, typer.Option(help="By default, told from the file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the detector's checks on a file.

    It needs no server and stores nothing. It exits 0 whatever it finds.
    """
    from unpoison.formats.reader import read_actions
    from unpoison.runtime.settings import load_settings
    from unpoison_detector import load_config, scan

    config = load_config(load_settings(kafka=None).config)
    warnings: list[str] = []
    with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as source, showing("scanning") as progress:
        size = os.fstat(source.fileno()).st_size if source.seekable() else 0
        items = read_actions(source, format, warnings.append, name_by_line=True)
        result = scan.scan(items, config, lambda: progress("scanning", source.tell() if size else 0, size))
    warnings += result.notices
    if not (result.checked or result.skipped):
        warnings.append("the file holds no actions")
    for warning in warnings:
        output.warn(warning)
    for one in result.skipped[:_SHOWN_SKIPPED]:
        output.warn(f"line {one.line} was not checked: {one.reason}")
    if as_json:
        findings = [{name: getattr(finding, name) for name in _FIELDS} for finding in result.findings]
        skipped = [{"line": one.line, "reason": one.reason} for one in result.skipped]
        return output.document(
            {"findings": findings, "checked": result.checked, "skipped": skipped, "warnings": warnings}
        )
    for finding in result.findings:
        verdict = f"{finding.check}, score {finding.score:.2f}"
        output.say((finding.action, "bold"), f" in {finding.partition}: ", (verdict, "red"))
        output.say("    ", finding.reason)
    left = f"; {len(result.skipped):,} could not be checked" if result.skipped else ""
    output.say(
        (f"{output.count(len(result.findings), 'finding')} in {output.count(result.checked, 'action')}{left}.", "dim")
    )
