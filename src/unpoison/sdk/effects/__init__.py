"""Effects: things done to the outside world, each at most once for its business key, and undone by recoveries."""
