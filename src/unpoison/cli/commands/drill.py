"""`unpoison drill`."""

import typer

from unpoison.cli.connection import connection
from unpoison.cli.options import AsJson
from unpoison.cli.render import output
from unpoison.cli.render.progress import showing


def drill(as_json: AsJson = False) -> None:
    """Prove that a recovery works today, on harmless poison.

    It restores the snapshots, recovers by both strategies, compensates an effect and undoes, in partitions of its own.
    """
    from unpoison.ops.drill import Drill
    from unpoison.sdk.swarm import Swarm

    with connection() as opened, Swarm(opened) as swarm, showing("starting") as progress:
        result = Drill(swarm, opened.operator).run(progress)
    if as_json:
        output.document(result)
    else:
        for check in result.checks:
            output.say(
                ("ok      ", "green") if check.ok else ("FAILED  ", "bold red"),
                f"{check.name}: ",
                (check.detail, "dim" * check.ok),
            )
        output.say((f"The drill {'passed' if result.ok else 'failed'}", "bold"), f" in {result.seconds:.1f} s.")
    if not result.ok:
        raise typer.Exit(1)
