"""The snapshotter: archives the log and writes snapshots."""
