"""`unpoison serve`."""

from enum import StrEnum
from typing import Annotated

import typer

from unpoison.cli import output
from unpoison.cli.options import AsJson


class Service(StrEnum):
    JOURNAL = "journal"
    SNAPSHOTTER = "snapshotter"
    DETECTOR = "detector"
    REPLAYER = "replayer"


def serve(service: Annotated[Service, typer.Argument(help="The service to run.")], as_json: AsJson = False) -> None:
    """Run one service until it is told to stop."""
    from unpoison.runtime import serving
    from unpoison.runtime.settings import load_settings

    serving.serve(service.value, load_settings())
    if as_json:
        output.document({"stopped": service.value})
