"""A tool's output against the JSON Schema declared for it."""

import base64
from collections.abc import Mapping
from datetime import date
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.checks.subject import Subject

_ERRORS_WEIGHED = 20


def compile_schema(schema: dict[str, Any]) -> Validator:
    """Raises `ValueError` unless the schema is valid and complete in itself."""
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("`$schema` must be a string")
    kind = validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"{clip(error.message)}, at {error.json_path}") from None
    # The default registry would fetch a remote `$ref`. An empty one cannot.
    registry: Registry[Any] = Registry()
    resource = Resource.from_contents(schema, DRAFT202012)
    _check_references(resource, registry.resolver_with_root(resource))
    return kind(schema, registry=registry)


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef") if isinstance(resource.contents, dict) else ():
        if isinstance(target := resource.contents.get(keyword), str):
            try:
                resolver.lookup(target)
            except Unresolvable:
                raise ValueError(f"the {keyword} {target!r} is not inside the schema, and none is fetched") from None
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))


def check_schema(validators: Mapping[str, Validator], subject: Subject) -> Suspicion | None:
    action, tool = subject.action, subject.tool
    if tool is None or (validator := validators.get(tool)) is None:
        return None
    types = validator.schema.get("type", ()) if isinstance(validator.schema, dict) else ()
    if isinstance(action.output, str) and "string" in types and validator.is_valid(action.output):
        return None
    error = best_match(islice(validator.iter_errors(_as_json(subject.content)), _ERRORS_WEIGHED))
    if error is None:
        return None
    where = clip("output" + error.json_path.removeprefix("$"))
    return Suspicion(1.0, f"{clip(tool)} broke its schema at {where}: {clip(error.message)}")


def _as_json(value: Any) -> Any:
    """A schema knows dates and bytes only as strings."""
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date) else value
