"""Checking the workflow's config against its schema, and filling in the defaults."""

import copy
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from warploci.errors import InputError, WarplociError, suggest
from warploci.formats.output import StrPath
from warploci.formats.text import open_text


def load_schema(path: StrPath) -> dict[str, Any]:
    """The schema with each section's own file in place."""
    path = Path(path)
    schema = yaml.load(path.read_text(encoding="utf-8"), yaml.CSafeLoader)
    for name, section in schema.get("properties", {}).items():
        if "$ref" in section:
            schema["properties"][name] = load_schema(path.with_name(section["$ref"]))
    return dict(schema)


def _children(value: Any, schema: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for key in value if isinstance(value, dict) else ():
        child = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
        if isinstance(child, dict):
            yield key, child


def _tidied(value: Any, schema: Mapping[str, Any]) -> Any:
    """Undo what YAML makes of reasonable input: 1e-5 as text, one name for a list, a choice in capitals."""
    kinds = schema.get("type", [])
    kinds = [kinds] if isinstance(kinds, str) else kinds
    if value is None and "object" in kinds:
        return {}
    if isinstance(value, dict):
        return value | {key: _tidied(value[key], child) for key, child in _children(value, schema)}
    if kinds == ["array"] and not isinstance(value, list):
        value = [] if value is None else [value]
    if isinstance(value, list):
        return [_tidied(item, schema.get("items", {})) for item in value]
    if isinstance(value, str) and value.lower() in schema.get("enum", ()):
        return value.lower()
    if isinstance(value, str) and {"number", "integer"} & set(kinds) and "string" not in kinds:
        try:
            value = float(value)
        except ValueError:
            return value
    return int(value) if kinds == ["integer"] and isinstance(value, float) and value.is_integer() else value


def _fill_defaults(value: Any, schema: Mapping[str, Any]) -> None:
    if isinstance(value, dict):
        for key, child in schema.get("properties", {}).items():
            if "default" in child:
                value.setdefault(key, copy.deepcopy(child["default"]))
    for key, child in _children(value, schema):
        _fill_defaults(value[key], child)


def _missing_files(value: Any, schema: Mapping[str, Any], place: str) -> Iterator[str]:
    if schema.get("x-file"):
        for name in value if isinstance(value, list) else [value]:
            is_made = name.startswith(tuple(schema.get("x-made", ())))
            if name not in schema.get("x-keywords", ()) and not is_made and not Path(name).is_file():
                yield f"{place}: there is no file {name!r}. Paths start from the folder that you run in."
    for key, child in _children(value, schema):
        yield from _missing_files(value[key], child, f"{place}.{key}".lstrip("."))


def _explain(error: Any) -> Iterator[str]:
    place = ".".join(map(str, error.absolute_path)) or "top level"
    if error.validator == "additionalProperties":
        known = error.schema["properties"]
        yield from (
            f"{place}: unknown key {key!r}. {suggest(key, known)}"
            for key in error.instance
            if key not in known
        )
    elif error.validator == "enum":
        remedy = suggest(error.instance, map(str, error.validator_value))
        yield f"{place}: {error.instance!r} is not a choice. {remedy}"
    else:
        yield f"{place}: {error.message}. {error.schema.get('description', '')}".strip()


def read_config(path: StrPath) -> Any:
    with open_text(path) as file:
        try:
            return yaml.safe_load(file)
        except yaml.YAMLError as error:
            raise InputError(path, f"is not YAML ({error})", "Correct it.") from None


def check_config(config: Mapping[str, Any], schema_path: StrPath, source: str) -> dict[str, Any]:
    """The config with its defaults. All its problems are reported together, as being in `source`.

    In the schema, `x-file: true` marks a path that must exist, unless it is one of `x-keywords` or lies
    in a folder of `x-made`.
    """
    schema = load_schema(schema_path)
    # Through JSON, so that a name such as 2024 is text as a key, and the caller's copy stays as it is.
    checked = _tidied(json.loads(json.dumps(config, default=str)), schema)
    errors = jsonschema.Draft202012Validator(schema).iter_errors(checked)
    problems = [problem for error in errors for problem in _explain(error)]
    problems = problems or list(_missing_files(checked, schema, ""))
    if problems:
        raise WarplociError(
            "\n  ".join([f"{source} needs correcting (config/README.md lists every key):", *problems])
        )
    _fill_defaults(checked, schema)
    # Snakemake compares params as text, so the order of keys must not depend on how they were written.
    return dict(json.loads(json.dumps(checked, sort_keys=True)))
