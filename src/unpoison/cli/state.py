"""`unpoison state`."""

from unpoison.cli import output
from unpoison.cli.connecting import connected
from unpoison.cli.options import AsJson, OnePartition
from unpoison.cli.progress import showing

_OVERVIEW_WIDTH = 160


def state(partition: OnePartition = None, as_json: AsJson = False) -> None:
    """Show the current state.

    Long values are cut, unless a partition is named or --json is given.
    """
    from msgspec import Raw

    from unpoison.storage.reading import read_all, read_prefix

    with connected() as store, showing("reading the state"):
        store.catch_up()
        found = read_all(store) if partition is None else [(partition, read_prefix(store, partition, "")[1])]
        partitions = {name: {key: Raw(keys[key]) for key in sorted(keys)} for name, keys in sorted(found) if keys}
    if as_json:
        return output.document(partitions)
    for name, values in partitions.items():
        output.say((name, "bold"))
        for key, value in values.items():
            output.say("  ", (key, "cyan"), " = ", output.shown(value, _OVERVIEW_WIDTH if partition is None else None))
    if not partitions:
        output.say("There is no state yet." if partition is None else f"The partition {partition!r} has no keys.")
