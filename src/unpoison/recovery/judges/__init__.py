"""Judges. While healing, a judge decides whether an action that may depend on the poison is kept or removed."""
