"""What the detector takes from the config file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from unpoison.formats.config import DetectorOptions, JudgeOptions, ToolOptions, reading_config, require_check
from unpoison_detector.checks import Suspicion
from unpoison_detector.checks.subject import Subject


@dataclass(frozen=True)
class Config:
    options: DetectorOptions = field(default_factory=DetectorOptions)
    schemas: Callable[[Subject], Suspicion | None] | None = None
    judge: JudgeOptions | None = None
    judge_key: str = field(default="", repr=False)


def load_config(path: Path | None) -> Config:
    with reading_config(path) as file:
        for check in file.detector.off:
            require_check(check, "detector")
        key = file.judge.read_key() if file.judge and "judge" not in file.detector.off else ""
        return Config(file.detector, _schemas(file.tools) if file.tools else None, file.judge, key)


def _schemas(tools: dict[str, ToolOptions]) -> Callable[[Subject], Suspicion | None]:
    from unpoison_detector.checks.schema import check_schema, compile_schema

    validators = {}
    for name, tool in tools.items():
        try:
            validators[name] = compile_schema(tool.schema)
        except ValueError as error:
            raise ValueError(f"the tool {name!r} has a bad schema: {error}") from None
    return partial(check_schema, validators)
