"""Runs the rounds that recover, undo and extend."""
