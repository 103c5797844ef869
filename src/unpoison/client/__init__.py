"""What any process does with a swarm: publish actions, read state, and send commands."""
