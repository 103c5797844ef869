"""`unpoison demo`."""

import os
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import typer

from unpoison.cli.connection import connection
from unpoison.cli.options import AsJson
from unpoison.cli.render import output


def demo(as_json: AsJson = False) -> None:
    """Watch a wrong price spread and be healed.

    Runs in partitions of its own: on the servers that the settings name, in UNPOISON_DIR, or in a temporary folder.
    Exits 1 unless the result equals a run that never had the poison.
    """
    from unpoison.cli.commands.demo.story import Story
    from unpoison.runtime.settings import load_settings
    from unpoison.sdk.swarm import Swarm

    settings = load_settings()
    with ExitStack() as stack:
        folder = str(settings.dir)
        if not settings.kafka and not os.environ.get("UNPOISON_DIR"):
            folder = stack.enter_context(TemporaryDirectory(prefix="unpoison-demo-"))
        opened = stack.enter_context(connection(fills=True, dir=folder))
        swarm = stack.enter_context(Swarm(opened))
        where = "on Kafka, Redis and S3" if settings.kafka else "embedded"
        result = Story(swarm, opened.operator, silent=as_json).tell(where)
    if as_json:
        output.document(result)
    if not result["ok"]:
        raise typer.Exit(1)
