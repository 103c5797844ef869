"""What the replayer does between commands."""
