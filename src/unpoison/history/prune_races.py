"""A prune may delete history while another process reads it. Nothing is missing then that a second try would need."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import ParamSpec, TypeVar

from unpoison.core.errors import Corrupt, HistoryGap, Pruned
from unpoison.history.round_store import RoundStore

P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def reading_above(rounds: RoundStore, horizons: Mapping[int, int]) -> Iterator[None]:
    """Around a read that relies on some shards' horizons. If it fails and one of them has moved, it raises `Pruned`."""
    try:
        yield
    except (Corrupt, HistoryGap) as error:
        now = rounds.refresh().horizon
        if moved := [shard for shard, position in horizons.items() if now[shard] > position]:
            raise Pruned(f"shard {moved[0]} was pruned while it was being read.") from error
        raise


def retry_if_pruned(step: Callable[P, T]) -> Callable[P, T]:
    """For a service's step. If the second try is overtaken too, the service waits as it does in an outage."""

    @functools.wraps(step)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        with suppress(Pruned):
            return step(*args, **kwargs)
        return step(*args, **kwargs)

    return retrying
