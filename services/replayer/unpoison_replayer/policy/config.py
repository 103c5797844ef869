"""The `[policy]` and `[alerts]` tables of the TOML file that UNPOISON_CONFIG names."""

import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from unpoison.core.errors import UnpoisonError
from unpoison.core.policy import Rule, Rules, takes_rule
from unpoison_replayer.policy.alerts import Webhook

T = TypeVar("T")


class _Alerts(Struct, forbid_unknown_fields=True):
    url: str | None = None
    url_env: str | None = None


class PolicyConfig(NamedTuple):
    rules: Rules
    webhook: Webhook | None


def load_policy(path: Path | None, built_in: Collection[str]) -> PolicyConfig:
    """A rule may name a check that is `built_in`, or one that is installed."""
    if path is None:
        return PolicyConfig({}, None)
    where = f"the file {path}, which UNPOISON_CONFIG names,"
    try:
        file = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
        tables = _table(file.get("policy", {}), dict[str, Any], "policy")
        rules = {check: _rule(check, table, built_in) for check, table in tables.items()}
        return PolicyConfig(rules, _webhook(_table(file["alerts"], _Alerts, "alerts")) if "alerts" in file else None)
    except OSError as error:
        raise UnpoisonError(f"{where} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise UnpoisonError(f"{where} is not valid: {error}.") from None


def _table(table: object, kind: type[T], name: str) -> T:
    try:
        return msgspec.convert(table, kind)
    except ValueError as error:
        raise ValueError(f"in [{name}], {error}") from None


def _rule(check: str, table: object, built_in: Collection[str]) -> Rule:
    if not takes_rule(check):
        raise ValueError(f"in [policy], findings of {check!r} take no policy")
    if check not in built_in:
        from importlib.metadata import entry_points

        if check not in entry_points(group="unpoison.checks").names:
            raise ValueError(
                f"in [policy], {check!r} is no check that is installed here. Built in: {', '.join(built_in)}"
            )
    return _table(table, Rule, f"policy.{check}")


def _webhook(alerts: _Alerts) -> Webhook:
    if (alerts.url is None) == (alerts.url_env is None):
        raise ValueError("in [alerts], set either url or url_env")
    # The variable is not named: someone may have put the URL itself there.
    if (url := alerts.url if alerts.url_env is None else os.environ.get(alerts.url_env)) is None:
        raise ValueError("in [alerts], the environment variable that url_env names is not set")
    try:
        return Webhook(url.strip())
    except ValueError:
        raise ValueError(
            "in [alerts], the URL must be http:// or https://, with a host, in ASCII with no spaces"
        ) from None
