"""`unpoison approvals`."""

from datetime import timedelta

from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson
from unpoison.cli.render import output

_FIELDS = ("id", "kind", "agent", "name", "changes", "key", "input", "reversible", "gate")


def approvals(as_json: AsJson = False) -> None:
    """List the steps and effects that wait for a person."""
    from unpoison.cli.render import diff

    with connected() as operator:
        requests, now = operator.requests(), operator.store.clock.now()
        holds = {request.id: operator.held_by(request) for request in requests}
    timed = [(request, max(request.until - now, 0)) for request in requests]
    if as_json:
        listed = [
            {name: getattr(request, name) for name in _FIELDS} | {"seconds_left": left, "findings": holds[request.id]}
            for request, left in timed
        ]
        return output.document({"requests": listed})
    for request, left in timed:
        output.say(
            (request.id, "bold"),
            f"  {request.kind}{f' {request.name}' if request.name else ''} by {request.agent}",
            ("" if request.reversible else ", irreversible", "red"),
            (f", {timedelta(seconds=int(min(left, 1e12)))} left", "dim"),
        )
        for finding in holds[request.id]:
            output.say((f"  held by the quarantined finding {finding}", "yellow"), "; see `unpoison findings`")
        if request.gate and not holds[request.id]:
            output.say("  waits for the replayer to say whether a quarantine holds it")
        if request.key is not None:
            output.say("  key ", (request.key, "cyan"))
        if request.input is not None:
            output.say("  input ", output.shown(request.input))
        for change in request.changes:
            output.show(diff.of_key(change.partition, change.key, change.before, change.after, whole=True))
    asking = any(not request.gate for request in requests)
    hint = " Answer with `unpoison approve ID` or `unpoison reject ID --why TEXT`." if asking else ""
    output.say((f"{output.count(len(requests), 'request')} waiting.{hint}", "dim"))
