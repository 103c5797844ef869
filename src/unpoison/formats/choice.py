"""The names of the formats. This module imports nothing, so that the command's help can list them."""

from enum import StrEnum


class Format(StrEnum):
    ACTIONS = "actions"
    CHAT = "chat"
    ANTHROPIC = "anthropic"
    OTLP = "otlp"
