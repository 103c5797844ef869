"""The snapshotter: archives the log and writes snapshots."""

from unpoison_snapshotter.snapshotter import Snapshotter

__all__ = ["Snapshotter"]
