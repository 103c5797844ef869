"""The `unpoison` command."""

import typer

app = typer.Typer()


@app.callback()
def root() -> None:
    """Take poison out of a running swarm."""


@app.command()
def serve(name: str) -> None:
    """Run one service."""
    from unpoison.runtime import serving
    from unpoison.runtime.settings import load_settings

    serving.serve(name, load_settings())  # type: ignore[arg-type]


def main() -> None:
    app(prog_name="unpoison")
