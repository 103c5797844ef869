"""Opens the adapters that the settings name."""

from collections.abc import Iterator
from contextlib import contextmanager

from unpoison.core.errors import UnpoisonError
from unpoison.runtime.settings import Settings
from unpoison.storage import view
from unpoison.storage.store import Store


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around imports that only an extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnpoisonError(
            f"this needs the package {error.name}. Install Unpoison with the extra [{extra}] or [all]."
        ) from None


def open_store(settings: Settings, *, service: bool = False) -> Store:
    """A service also creates what is missing, and checks that log and history belong together."""
    store = _servers(settings, service) if settings.kafka else _embedded(settings)
    if service or not settings.kafka:
        try:
            store.bind()
        except BaseException:
            store.close()
            raise
    return store


def _embedded(settings: Settings) -> Store:
    from unpoison.storage.log.sqlite import SqliteLog
    from unpoison.storage.objects.folder import FolderObjects
    from unpoison.storage.view.sqlite import SqliteView

    folder = settings.dir.expanduser().absolute()
    log = SqliteLog(folder / "log.db", settings.shards)
    state = SqliteView(folder / f"view-{log.layout.log}-v{view.VERSION}.db", log.layout.shards)
    return Store(log, state, FolderObjects(folder / "objects"), timeout_seconds=settings.timeout_seconds)


def _servers(settings: Settings, service: bool) -> Store:
    with needing("servers"):
        from unpoison.storage.log.kafka import KafkaLog
        from unpoison.storage.objects.s3 import S3Objects
        from unpoison.storage.view.redis import RedisView

    log = KafkaLog(settings.kafka or "", settings.name, create_shards=settings.shards if service else None, access={})
    state = RedisView(settings.redis.get_secret_value() if settings.redis else "", settings.name, log.layout)
    return Store(log, state, S3Objects(settings.s3 or ""), timeout_seconds=settings.timeout_seconds)
