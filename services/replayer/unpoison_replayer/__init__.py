"""The replayer: takes commands and runs the rounds of a recovery."""

from unpoison_replayer.replayer import Replayer

__all__ = ["Replayer"]
