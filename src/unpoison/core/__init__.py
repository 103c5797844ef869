"""Actions, the fold and dependence. Nothing here does I/O, reads a clock or draws a random number."""
