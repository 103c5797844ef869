"""`unpoison serve`: one service as a process, with its probes and its log."""
