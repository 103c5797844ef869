"""The detector: checks actions and publishes findings."""
