"""Running a swarm: its status and metrics, the drill, and export."""
