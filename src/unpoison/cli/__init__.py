"""The `unpoison` command. Each module imports what is heavy inside its commands, so that `--help` stays quick."""

from unpoison.cli.app import main

__all__ = ["main"]
