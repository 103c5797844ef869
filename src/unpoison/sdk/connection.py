"""What a `Swarm`, a command or the console has open."""

from collections.abc import Callable
from dataclasses import dataclass

from unpoison.history.store import Store
from unpoison.recovery.operator import Operator
from unpoison.sdk.options import Options


@dataclass(frozen=True)
class Connection:
    store: Store
    operator: Operator
    options: Options
    close: Callable[[], None]
