"""Checks of the names that users give to agents, steps, keys and partitions."""

from unpoison.core.decoder import Invalid, check_name
from unpoison.core.errors import Refused
from unpoison.core.values import whole_text


def name_of(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise Refused(f"the {what} must be a string, and {value!r:.80} is a {type(value).__qualname__}.")
    return whole_text(value)


def bounded(value: object, what: str) -> str:
    """An id, a key or a partition. Once a step has noted one that is too long, no action of its thread would be valid."""
    name = name_of(value, what)
    try:
        check_name(name, what)
    except Invalid as error:
        raise Refused(f"{error}.") from None
    return name


def partition_of(value: object) -> str:
    if not (name := bounded(value, "partition")):
        raise Refused("the name of a partition cannot be empty.")
    return name
