"""The journal: folds the log into the view."""

from unpoison_journal.journal import Journal

__all__ = ["Journal"]
