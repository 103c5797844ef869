"""The real journal, snapshotter and replayer over faulty adapters, under one seeded scheduler.

`memory` has the adapters, `faults` what goes wrong with them, `clients` the workload, and `judge` the promises.
`run.simulate(seed)` is one run, and `mutants` leaves out one rule of the protocol at a time.
"""
