"""A window on a file's text that moves forward, and knows its line."""

import codecs
import io
import json
from typing import BinaryIO

from unpoison.core.errors import Refused

_CHUNK_BYTES = 1 << 16
_PACKED = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz"}


class TextWindow:
    """`text[at:]` has been read and not yet used. Every kind of line ending is a newline here."""

    def __init__(self, file: BinaryIO) -> None:
        self.text, self.at, self.line = "", 0, 1
        self.column = 0
        self._file, self._ended = file, False
        start = file.read(_CHUNK_BYTES)
        for magic, kind in _PACKED.items():
            if start.startswith(magic):
                raise Refused(f"the file is packed with {kind}; nothing was read. Unpack it first.")
        encoding = json.detect_encoding(start)
        self.is_utf8 = encoding.startswith("utf-8")
        # Bad UTF-8 survives as surrogates, so that it spoils one record and not the file.
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if self.is_utf8 else "surrogatepass")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._add(start)

    @property
    def left(self) -> int:
        return len(self.text) - self.at

    def more(self) -> bool:
        """Read on, at least doubling what is left. False at the file's end."""
        if self._ended:
            return False
        self._add(self._file.read(max(_CHUNK_BYTES, self.left)))
        return True

    def _add(self, data: bytes) -> None:
        self._ended = not data
        try:
            added = self._decoder.decode(data, final=self._ended)
        except UnicodeDecodeError as error:
            if not self._ended:
                raise Refused(f"after line {self.line}, the file is not {error.encoding}. Save it as UTF-8.") from None
            added = "\ufffd"  # The file ends inside a character.
        self.text, self.at = self.text[self.at :] + added, 0

    def peek(self, length: int = 1) -> str:
        while self.left < length and self.more():
            pass
        return self.text[self.at : self.at + length]

    def take(self, end: int) -> str:
        taken, self.at = self.text[self.at : end], end
        if lines := taken.count("\n"):
            self.line, self.column = self.line + lines, len(taken) - taken.rfind("\n") - 1
        else:
            self.column += len(taken)
        return taken

    def skip_line(self) -> None:
        while (end := self.text.find("\n", self.at)) < 0:
            self.take(len(self.text))
            if not self.more():
                return
        self.take(end)
