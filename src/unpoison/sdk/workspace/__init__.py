"""Disposable workspaces: a tree of files in a partition, changed by commands that run in a sandbox."""

from unpoison.sdk.workspace.box import workspace

__all__ = ["workspace"]
