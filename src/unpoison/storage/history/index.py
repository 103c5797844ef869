"""How lineage is laid out in the view. Journals write it with `Indexer`; `lineage.py` reads it.

The index is one sorted set of lines for each shard. A line is a letter, a name with its length before it, and
numbers of 12 hex digits, so that one range holds one answer in log order:

    c <id named> <offset> <kind of link>            p <partition> <offset>
    r <partition> <key> <position read> <offset>    s <partition> <key> <offset>    (a set or a delete)
    q <partition> <position read> <offset> <prefix> w <partition> <key> <offset>    (other ops)
    x <offset> <verdict, unless plainly applied>    n <partition> <key> <offset>    (also: no plain increment)
    t <id, recovery and offset of a refused carrier>

The fields are `i<id>` (where each copy is), `h<thread>` (its last action here) and `p<page>` (the records).
"""

from collections.abc import Iterator
from itertools import groupby

import msgspec
import zstandard

from unpoison.core.action import Action
from unpoison.core.rounds import Carrier
from unpoison.core.routing import Slot, position_of
from unpoison.core.verdicts import Verdict

DIGITS = 12
PAGE_RECORDS = 32
_PLAIN = 2**64

Row = tuple[int, bool, bytes]
"""An offset, whether the action was accepted, and its record (if it was refused, only its id and links)."""
Copy = tuple[str, int]
"""A partition and an offset."""

_encode = msgspec.json.encode
_pack = msgspec.msgpack.encode
_unpack_rows = msgspec.msgpack.Decoder(list[Row]).decode
_decode_copies = msgspec.json.Decoder(list[Copy]).decode


def name(text: str) -> str:
    return f"{len(text)}:{text}"


def slot(slot: Slot) -> str:
    return f"{len(slot[0])}:{slot[0]}{len(slot[1])}:{slot[1]}"


def copies(field: bytes | None) -> list[Copy]:
    return _decode_copies(field) if field else []


def rows(page: bytes) -> Iterator[Row]:
    """A page is a run of frames, one from each batch that reached it, each with its length before it."""
    start, decompress = 0, zstandard.ZstdDecompressor().decompress
    while start < len(page):
        end = start + 4 + int.from_bytes(page[start : start + 4])
        yield from _unpack_rows(decompress(page[start + 4 : end]))
        start = end


class Indexer:
    """Collects the lineage of one batch."""

    def __init__(self, compressor: zstandard.ZstdCompressor) -> None:
        self.lines: list[str] = []
        self.fields: dict[str, str] = {}
        self._rows: list[Row] = []
        self._compress = compressor.compress

    def action(self, offset: int, action: Action, accepted: bool, record: bytes, copies: list[Copy]) -> None:
        line, at, identity, partition = self.lines.append, f"{offset:012x}", action.id, action.partition
        own = f"{len(partition)}:{partition}"
        self._rows.append((offset, accepted, record))
        self.fields["i" + identity] = _encode(copies).decode()
        if action.thread is not None:
            self.fields["h" + action.thread] = identity
        line(f"p{own}{at}")
        if action.follows is not None:
            line(f"c{len(action.follows)}:{action.follows}{at}follows")
        if action.part_of is not None:
            line(f"c{name(action.part_of)}{at}part_of")
        for parent in action.parents:
            line(f"c{len(parent)}:{parent}{at}parent")
        for read in action.reads:
            source = name(read.partition) if read.partition else own
            if read.key is None:
                line(f"q{source}{position_of(read.at):012x}{at}{read.prefix}")
            else:
                line(f"r{source}{len(read.key)}:{read.key}{position_of(read.at):012x}{at}")
        if accepted:
            for op in action.ops:
                # An action that both resets a key and builds on it gets both lines. Readers take each offset once.
                kind, written = op.op, f"{own}{len(op.key)}:{op.key}{at}"
                if kind == "set" or kind == "delete":
                    line("s" + written)
                else:
                    line("w" + written)
                    if kind != "incr" or type(op.value) is not int or not -_PLAIN < op.value < _PLAIN:
                        line("n" + written)

    def verdict(self, offset: int, verdict: Verdict) -> None:
        self.lines.append(f"x{offset:012x}{_encode(verdict).decode()}")

    def carrier(self, carrier: Carrier) -> None:
        self.lines.append(f"t{_encode(carrier).decode()}")

    def pages(self) -> dict[str, bytes]:
        pages = {}
        for page, group in groupby(self._rows, key=lambda row: row[0] // PAGE_RECORDS):
            frame = self._compress(_pack(list(group)))
            pages[f"p{page}"] = len(frame).to_bytes(4) + frame
        return pages
