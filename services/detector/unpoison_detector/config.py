"""The TOML file that UNPOISON_CONFIG names."""

import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from unpoison.core.errors import UnpoisonError
from unpoison_detector.checks import Suspicion
from unpoison_detector.checks.subject import Subject
from unpoison_detector.plugins import installed

BUILT_IN = (
    *("schema", "shape", "outlier", "embedding", "adapter", "orphan"),
    *("loop", "stall", "retries", "counter", "injection", "judge"),
)


class _Tool(Struct, forbid_unknown_fields=True):
    schema: dict[str, Any]


class Options(Struct, forbid_unknown_fields=True, frozen=True):
    off: tuple[str, ...] = ()
    model: bool | None = None
    """None leaves it to whoever runs the checks."""
    model_dir: str | None = None
    check_seconds: Annotated[float, Meta(gt=0, le=3600)] = 10
    call_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 10
    loop_repeats: Annotated[int, Meta(ge=2, le=100)] = 4
    stall_steps: Annotated[int, Meta(ge=2)] = 10
    retries: Annotated[int, Meta(ge=0)] = 5
    counters: dict[str, float] = {}


class JudgeOptions(Struct, forbid_unknown_fields=True, frozen=True):
    url: Annotated[str, Meta(pattern=r"^https?://[^@?#\s]+$")]
    model: str
    key_variable: str | None = None
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.5


class _File(Struct, forbid_unknown_fields=True):
    v: Literal[1] = 1
    tools: dict[str, _Tool] = {}
    detector: Options = Options()
    judge: JudgeOptions | None = None
    # The replayer reads these two.
    policy: Any = None
    alerts: Any = None


@dataclass(frozen=True)
class Config:
    options: Options = field(default_factory=Options)
    schemas: Callable[[Subject], Suspicion | None] | None = None
    judge: JudgeOptions | None = None
    judge_key: str = field(default="", repr=False)


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    where = f"the file {path}, which UNPOISON_CONFIG names,"
    try:
        file = msgspec.convert(tomllib.loads(path.expanduser().read_text("utf-8-sig")), _File)
    except OSError as error:
        raise UnpoisonError(f"{where} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise UnpoisonError(f"{where} is not valid: {error}.") from None
    for name in file.detector.off:
        if name not in BUILT_IN and name not in installed().names:
            raise UnpoisonError(f"{where} turns off {name!r}, which is no check. Built in: {', '.join(BUILT_IN)}.")
    key = ""
    if file.judge and file.judge.key_variable and "judge" not in file.detector.off:
        key = os.environ.get(file.judge.key_variable, "").strip()
        # The name is not repeated: someone may have put the key itself there.
        if not key or not (key.isascii() and key.isprintable()):
            raise UnpoisonError(
                f"{where} has a `judge.key_variable` that names no environment variable with a key in it."
            )
    return Config(file.detector, _schemas(file.tools, where) if file.tools else None, file.judge, key)


def _schemas(tools: dict[str, _Tool], where: str) -> Callable[[Subject], Suspicion | None]:
    from unpoison_detector.checks.schema import check_schema, compile_schema

    validators = {}
    for name, tool in tools.items():
        try:
            validators[name] = compile_schema(tool.schema)
        except ValueError as error:
            raise UnpoisonError(f"{where} has a bad schema for the tool {name!r}: {error}.") from None
    return partial(check_schema, validators)
