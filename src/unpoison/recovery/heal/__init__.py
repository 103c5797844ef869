"""Healing: decide for each exposed action whether it is kept, amended or removed. Nothing here changes the swarm.

`healer` visits the exposed actions in the order of the `agenda`, and the `rules` decide. A step is rehearsed in a `scene`,
which answers its reads from the `healed_history`, or a judge is shown the `evidence`. What goes with a step is decided in
`parts`. `rehearsals` runs and saves the rehearsals.

The thread of a `framework` is a `conversation`, which is rehearsed a turn at a time.
"""
