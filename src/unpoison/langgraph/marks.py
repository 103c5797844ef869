"""Which checkpoints are clean. Each is saved with a mark, which names the actions that must be live."""

from typing import Any

import msgspec
from msgspec import Struct

from unpoison.core.errors import UnpoisonError
from unpoison.sdk.recorder.needs import Need, NeedChecker


class Mark(Struct, frozen=True, kw_only=True):
    v: int = 1
    log: str
    needs: tuple[Need, ...] = ()
    last: tuple[str, ...] = ()
    """The actions that the next step follows."""
    open: tuple[str, ...] = ()
    """The tool calls that have no answer yet."""

    def text(self) -> str:
        return msgspec.json.encode(self).decode()


class MarkChecker(NeedChecker):
    """Make one for each question to the checkpointer."""

    def parse(self, text: Any) -> Mark | None:
        """None for what was saved before attaching to this swarm."""
        if text is None:
            return None
        try:
            mark = msgspec.json.decode(text, type=Mark)
        except (msgspec.DecodeError, TypeError) as error:
            raise UnpoisonError(f"a checkpoint's mark is damaged, so it may or may not be clean: {error}") from None
        if mark.v != 1:
            raise UnpoisonError(f"a checkpoint's mark has version {mark.v}, which needs a newer release of Unpoison.")
        return mark if mark.log == self._store.layout.log else None

    def is_clean(self, mark: Mark | None) -> bool:
        return mark is None or self.are_met(mark.needs)
