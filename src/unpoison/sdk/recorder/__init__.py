"""What an adapter for an agent framework builds on. It is private to Unpoison.

An adapter makes a `Recorder` for each run of the framework (`run`), and has it begin a `RecordedStep` for each piece of
work in that run (`steps`). A step that has ended goes into the run's `Outbox`, which sends actions in batches and reads
their verdicts (`outbox`). What the framework saves can carry the run's needs, which tell later whether a recovery has
removed any of the work in it (`needs`). `access` reaches what the SDK's public classes keep to themselves.
"""
