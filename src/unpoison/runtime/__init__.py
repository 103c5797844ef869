"""Wiring: connections, embedded mode and the local stack."""
