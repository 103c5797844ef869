"""Healing: decide for each exposed action whether it is kept, amended or removed. Nothing here changes the swarm.

`healer` visits the exposed actions in the order of the `agenda`. It has a step rehearsed in a `scene`, which answers the
step's reads from the `healed_history`, or shows a judge the `evidence`. `rehearsals` runs and saves the rehearsals.
"""
