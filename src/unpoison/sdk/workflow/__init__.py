"""Workflows: stages that each run as a saga, and end in a checkpoint if their validators pass."""
