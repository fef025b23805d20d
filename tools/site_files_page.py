"""Makes docs/reference/site-files.md from the schema of a site file: `python tools/site_files_page.py`."""

import tomllib
from datetime import timedelta
from typing import Any, Literal, get_args, get_origin

import pages
import tomlkit
from pydantic.fields import FieldInfo

from hpcflow.sites.schema import Site, Table
from hpcflow.slurm.times import format_time

PAGE = pages.REFERENCE / "site-files.md"
_TYPES = {str: "text", int: "integer", float: "number", bool: "boolean", timedelta: "time"}
_TYPES |= {tuple: "list", dict: "table"}
_FILLED_IN = ("name", "title")  # The loader gives these a value, so a file need not.


def _model_in(annotation: Any) -> type[Table] | None:
    found = (one for one in (annotation, *get_args(annotation)) if isinstance(one, type) and issubclass(one, Table))
    return next(found, None)


def _type(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(annotation))
    return _TYPES.get(get_origin(annotation) or annotation) or _type(get_args(annotation)[0])


def _default(key: str, field: FieldInfo) -> str:
    if field.is_required():
        return "" if key in _FILLED_IN else "**required**"
    value = format_time(field.default) if isinstance(field.default, timedelta) else field.default
    if value in (None, (), {}):
        return ""
    if isinstance(value, dict):
        return "`{ " + tomlkit.dumps(value).strip() + " }`"
    return f"`{tomlkit.item(value).as_string()}`"


def page() -> str:
    meanings = tomllib.loads((pages.TOOLS / "site_keys.toml").read_text(encoding="utf-8"))
    models = {key: model for key, field in Site.model_fields.items() if (model := _model_in(field.annotation))}
    fields = {name: model.model_fields for name, model in models.items()}
    fields["top"] = {key: field for key, field in Site.model_fields.items() if key not in models}
    listed = []

    def keys(name: str) -> str:
        listed.append(name)
        pages.require_same(fields[name], meanings[name], f"site_keys.toml [{name}]")
        rows = (
            [f"`{key}`", _type(field.annotation), _default(key, field), meanings[name][key]]
            for key, field in fields[name].items()
        )
        return pages.table("key, value, default, meaning", rows)

    text = pages.from_template(PAGE, keys=keys)
    pages.require_same(fields, listed, f"{PAGE.name}.j2")
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
