"""The web page for an incident, and the server behind it."""
