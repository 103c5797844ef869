"""The TOML file that UNPOISON_CONFIG names."""

import tomllib
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from unpoison.core.errors import UnpoisonError
from unpoison_detector.checks import Check


class _Tool(Struct, forbid_unknown_fields=True):
    schema: dict[str, Any]


class _File(Struct, forbid_unknown_fields=True):
    v: Literal[1] = 1
    tools: dict[str, _Tool] = {}


class Config(NamedTuple):
    checks: dict[str, Check]
    """Those that the file declares, by name."""


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config({})
    where = f"the file {path}, which UNPOISON_CONFIG names,"
    try:
        file = msgspec.convert(tomllib.loads(path.expanduser().read_text("utf-8")), _File)
    except OSError as error:
        raise UnpoisonError(f"{where} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise UnpoisonError(f"{where} is not valid: {error}.") from None
    if not file.tools:
        return Config({})

    from unpoison_detector.checks.schema import check_schema, compile_schema

    validators = {}
    for name, tool in file.tools.items():
        try:
            validators[name] = compile_schema(tool.schema)
        except ValueError as error:
            raise UnpoisonError(f"{where} has a bad schema for the tool {name!r}: {error}.") from None
    return Config({"schema": partial(check_schema, validators)})
