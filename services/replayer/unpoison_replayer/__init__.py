"""The replayer: takes commands and runs the rounds of a recovery."""
