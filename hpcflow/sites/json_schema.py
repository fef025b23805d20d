"""The JSON Schema of a site file, for editors."""

from typing import Any

from hpcflow.sites.schema import Site

Schema = dict[str, Any]


def json_schema() -> Schema:
    """A file that extends another needs no key, and may remove one with `false`."""
    whole = Site.model_json_schema()
    tables = whole.pop("$defs")
    whole["required"] = [key for key in whole["required"] if key not in ("name", "title")]
    changes = _partial(whole)
    changes["properties"]["extends"] = {"type": "string"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An hpcflow site file, format 1",
        "if": {"required": ["extends"]},
        "then": changes,
        "else": whole,
        "$defs": tables | {f"{name}Changes": _partial(table) for name, table in tables.items()},
    }


def _partial(schema: Schema) -> Schema:
    def removable(value: Schema) -> Schema:
        return {"anyOf": [_partial(value), {"const": False}]}

    result = {key: value for key, value in schema.items() if key != "required"}
    for key, value in schema.items():
        if key == "$ref":
            result[key] = f"{value}Changes"
        elif key == "anyOf":
            result[key] = list(map(_partial, value))
        elif key in ("properties", "patternProperties"):
            result[key] = {name: removable(inner) for name, inner in value.items()}
        elif key == "additionalProperties" and isinstance(value, dict):
            result[key] = removable(value)
    return result
