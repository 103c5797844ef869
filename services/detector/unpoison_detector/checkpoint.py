"""Positions and baselines, stored as one note on the view's board so that they never disagree."""

import logging

import msgspec
from msgspec import Struct

from unpoison.core.errors import Corrupt
from unpoison.history import sealed
from unpoison.history.store import Store
from unpoison.storage.board import notes
from unpoison_detector.check_runner import Learned

logger = logging.getLogger(__name__)


class Checkpoint(Struct, kw_only=True):
    v: int = 1
    positions: dict[int, int] = {}
    learned: Learned = msgspec.field(default_factory=Learned)
    dismissed: set[str] = set()
    """The dismissed findings that have been learned from."""


def load(store: Store) -> Checkpoint:
    if note := store.board.posted(notes.DETECTOR_CHECKPOINT):
        try:
            return sealed.parse(
                notes.DETECTOR_CHECKPOINT, sealed.unseal(notes.DETECTOR_CHECKPOINT, note), Checkpoint, msgspec.msgpack
            )
        except Corrupt as error:
            logger.warning("%s The detector learns again from the log.", error)
    return Checkpoint()


def save(store: Store, checkpoint: Checkpoint) -> None:
    store.board.post(notes.DETECTOR_CHECKPOINT, sealed.seal(msgspec.msgpack.encode(checkpoint)))
