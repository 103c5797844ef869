"""`unpoison serve`."""

from enum import StrEnum
from typing import Annotated

import typer

from unpoison.cli.options import AsJson
from unpoison.cli.render import output


class Service(StrEnum):
    JOURNAL = "journal"
    SNAPSHOTTER = "snapshotter"
    DETECTOR = "detector"
    REPLAYER = "replayer"


def serve(service: Annotated[Service, typer.Argument(help="The service to run.")], as_json: AsJson = False) -> None:
    """Run one service until it is told to stop."""
    from unpoison.runtime.serve import process
    from unpoison.runtime.settings import load_settings

    process.serve(service.value, load_settings())
    if as_json:
        output.document({"stopped": service.value})
