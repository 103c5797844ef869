"""Turns results into text for people."""
