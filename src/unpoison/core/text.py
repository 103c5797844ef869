"""Agents' text, made fit for a terminal or a log."""


def safe(text: str) -> str:
    """Text with escapes in place of control, direction and invisible characters."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
