"""`--env`: which values are text, and which name something that only the job knows."""

import re
from collections.abc import Iterator, Mapping

from hpcflow.bash import quoting
from hpcflow.findings import Finding, note
from hpcflow.worker.format.conventions import OF_A_NODE

Given = Mapping[str, str | None]


def _itself(name: str) -> str:
    return rf"\${name}\b|\$\{{{name}\}}"


def expanded_on_nodes(given: Given) -> list[str]:
    """$USER and $HOME alone are text, as the first release had them."""
    return [
        name
        for name, value in given.items()
        if any(match[0].strip("${}") not in ("USER", "HOME") for match in OF_A_NODE.finditer(value or ""))
    ]


def export(name: str, value: str) -> str:
    """A search path may name its former value. PYTHONPATH keeps that anyway, since modules put their packages there."""
    if name == "PYTHONPATH":
        own = ":".join(part for part in value.split(":") if part and not re.fullmatch(_itself(name), part))
        return f"{name}={quoting.word(own)}${{PYTHONPATH:+:$PYTHONPATH}}"
    parts = re.split(_itself(name), value) if name.endswith("PATH") else [value]
    return f"{name}=" + (f'"${name}"'.join(quoting.word(part) if part else "" for part in parts) or "''")


def expansions(given: Given) -> Iterator[str]:
    """Lines for a shell that stands where a supervisor would."""
    for name in expanded_on_nodes(given):
        for node in dict.fromkeys(match[1] or match[2] for match in OF_A_NODE.finditer(given[name] or "")):
            value = "${TMPDIR:-/tmp}" if node == "TMPDIR" else f"${node}"
            yield f"{name}=${{{name}//'${{{node}}}'/\"{value}\"}} {name}=${{{name}//'${node}'/\"{value}\"}}"


def remarks(given: Given) -> Iterator[Finding]:
    for name, value in given.items():
        rest = OF_A_NODE.sub("", value or "") if name in expanded_on_nodes(given) else value or ""
        if mention := re.search(
            r"\$\{?[A-Z_]{3,}\w*\}?", re.sub(_itself(name), "", rest) if name.endswith("PATH") else rest
        ):
            message = f"in --env {name}, {mention[0]} is not replaced by its value"
            yield note("environment", message, "to use the value from your shell, leave out the single quotes")
