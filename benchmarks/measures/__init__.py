"""One file for each measure, named as on the command line, with `measure(bench: Bench) -> Iterator[Figure]`."""
