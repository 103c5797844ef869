"""Works out what a recovery would do. Clients plan with it, and the replayer prepares rounds with it."""
