"""Reads users' files as actions."""
