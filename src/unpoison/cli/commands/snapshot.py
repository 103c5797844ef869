"""`unpoison snapshot`."""

from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson
from unpoison.cli.render import output
from unpoison.cli.render.progress import showing


def snapshot(as_json: AsJson = False) -> None:
    """Take a snapshot now.

    Lists the newest snapshot of each shard that has any actions.
    """
    with connected() as operator, showing("taking snapshots") as progress:
        taken = operator.take_snapshots(progress)
    if as_json:
        return output.document({"snapshots": taken})
    for one in taken:
        output.say(f"shard {one['shard']}, up to position {one['position']:,}: {one['name']}")
    if not taken:
        output.say("The log is empty, so there is nothing to take a snapshot of.")
