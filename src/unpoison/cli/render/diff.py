"""A value before and after, with only what differs."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, takewhile
from typing import Any

import msgspec

from unpoison.cli.render.output import Line, count, cut, shown
from unpoison.core.fold import ABSENT, same

_WIDTH = 100
_LINES_PER_KEY = 8
_MATCHED_ITEMS = 1000
_STYLES = {"-": "red", "+": "green"}


def of_key(partition: str, key: str, before: Any, after: Any, *, whole: bool = False) -> Iterator[Line]:
    """With `whole`, no difference is cut or left out."""
    note = ""
    if before is ABSENT or after is ABSENT:
        note = "  (absent before)" if before is ABSENT else "  (absent after)"
    elif isinstance(before, list) and isinstance(after, list):
        note = f"  ({count(len(before), 'item')} before, {len(after):,} after)"
    yield ["  ", (partition, "bold"), "  ", (key, "cyan"), (note, "dim")]
    differences = _differences("", before, after)
    for sign, path, text in islice(differences, None if whole else _LINES_PER_KEY):
        yield ["    ", (f"{sign} {f'{path}: ' if path else ''}{text if whole else cut(text, _WIDTH)}", _STYLES[sign])]
    if rest := sum(1 for _ in differences):
        yield [(f"    ... and {count(rest, 'more difference')}", "dim")]


def _differences(path: str, before: Any, after: Any) -> Iterator[tuple[str, str, str]]:
    """The sign, the path and the text of each."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            old, new = before.get(name, ABSENT), after.get(name, ABSENT)
            if not same(old, new):
                yield from _differences(f"{path}.{cut(name, 40)}", old, new)
    elif isinstance(before, list) and isinstance(after, list):
        for sign, index in _differing_items(before, after):
            yield sign, f"{path}[{index}]", shown((before if sign == "-" else after)[index])
    else:
        sides = {sign: shown(value) for sign, value in (("-", before), ("+", after)) if value is not ABSENT}
        # Two long texts with one beginning would look alike once they are cut.
        pairs = zip(sides.get("-", ""), sides.get("+", ""), strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        for sign, text in sides.items():
            yield sign, path, f"...{text[shared - 20 :]}" if shared > _WIDTH // 2 else text


def _differing_items(before: list[Any], after: list[Any]) -> Iterator[tuple[str, int]]:
    old, new = ([msgspec.json.encode(item, order="sorted") for item in side] for side in (before, after))
    # Most often some appends are gone and the rest is as it was, which one pass shows.
    gone, kept = [], 0
    for index, item in enumerate(old):
        if kept < len(new) and item == new[kept]:
            kept += 1
        else:
            gone.append(index)
    if kept == len(new) or max(len(old), len(new)) > _MATCHED_ITEMS:
        yield from (("-", index) for index in gone)
        yield from (("+", index) for index in range(kept, len(new)))
        return
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield from (("-", index) for index in range(old_start, old_end))
            yield from (("+", index) for index in range(new_start, new_end))
