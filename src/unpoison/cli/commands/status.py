"""`unpoison status`."""

import logging

import typer

from unpoison.cli.connection import Warnings
from unpoison.cli.options import AsJson
from unpoison.cli.render import output

_MARKS = {"ok": ("ok", "green"), "skipped": ("-", "dim"), "warning": ("WARN", "yellow"), "failed": ("FAIL", "bold red")}


def status(as_json: AsJson = False) -> None:
    """Say whether all is well, and whether a recovery could run now.

    Exits 1 if it could not.
    """
    import msgspec

    from unpoison.runtime.checkup import checkup
    from unpoison.runtime.settings import load_settings

    logging.lastResort = Warnings(logging.WARNING)
    checks = checkup(load_settings())
    states = [check.state for check in checks.values()]
    can_recover = "failed" not in states
    ok = can_recover and "warning" not in states
    if as_json:
        listed = [{"name": name, **msgspec.structs.asdict(check)} for name, check in checks.items()]
        output.document({"ok": ok, "can_recover": can_recover, "checks": listed})
    else:
        for name, check in checks.items():
            mark, style = _MARKS[check.state]
            output.say((f"{mark:<5}", style), (f"{name:<13}", "bold"), check.detail)
            if check.advice:
                output.say(" " * 18, (check.advice, style))
        output.say()
        if ok:
            output.say(("All is well. A recovery could run now.", "bold green"))
        elif can_recover:
            output.say(
                (f"A recovery could run now, but see {output.count(states.count('warning'), 'warning')}.", "yellow")
            )
        else:
            output.say(("A recovery could not run now.", "bold red"))
    if not can_recover:
        raise typer.Exit(1)
