"""`unpoison findings`."""

from unpoison.cli import output
from unpoison.cli.connecting import connected
from unpoison.cli.options import AsJson
from unpoison.cli.progress import showing


def findings(as_json: AsJson = False) -> None:
    """List the actions that the detector has flagged."""
    from msgspec.structs import asdict

    from unpoison.storage.findings import read_findings
    from unpoison.storage.history.rounds import Rounds

    with connected() as store, showing("reading the findings"):
        ledger = Rounds(store).refresh()
        found = [(finding, ledger.holders((finding.shard, finding.offset))) for finding in read_findings(store)]
    if as_json:
        return output.document({"findings": [asdict(finding) | {"held_by": holders} for finding, holders in found]})
    for finding, holders in found:
        output.say(
            (finding.action, "bold"),
            f" in {finding.partition} by {finding.agent}: ",
            (f"{finding.check}, score {finding.score:.2f}", "red"),
            (f", held out by {', '.join(holders)}" if holders else "", "yellow"),
        )
        output.say("    ", finding.reason)
    hint = " `unpoison plan ID` shows what removing one would change." if found else ""
    output.say((f"{output.count(len(found), 'finding')}.{hint}", "dim"))
