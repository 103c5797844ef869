"""An attached graph as its own handler in a heal.

The `owner` is what the swarm knows of the graph. It opens a `thread`, whose checkpoints are grouped into `turns`. A turn's
`replay` runs the graph on a checkpointer of its own, where `tools` get their recorded results. A turn that is not played
again is `sifted`.
"""
