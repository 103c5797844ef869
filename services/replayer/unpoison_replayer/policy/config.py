"""What the replayer takes from the config file."""

from pathlib import Path
from typing import NamedTuple

from unpoison.core.policy import Rules
from unpoison.formats.config import reading_config, require_check
from unpoison_replayer.policy.alerts import Webhook


class PolicyConfig(NamedTuple):
    rules: Rules
    webhook: Webhook | None


def load_policy(path: Path | None) -> PolicyConfig:
    with reading_config(path) as file:
        for check in file.policy:
            require_check(check, "policy")
        return PolicyConfig(file.policy, _webhook(file.alerts.read_url()) if file.alerts else None)


def _webhook(url: str) -> Webhook:
    try:
        return Webhook(url)
    except ValueError:
        raise ValueError(
            "in [alerts], the URL must be http:// or https://, with a host, in ASCII with no spaces"
        ) from None
