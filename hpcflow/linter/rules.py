"""Applies every rule to a script."""

from pathlib import Path
from typing import TYPE_CHECKING

from hpcflow.linter import Findings, LintFinding, of_gpus, of_launchers, of_lines, of_logs, of_options, of_pbs, of_shell
from hpcflow.linter.batch_script import Script

if TYPE_CHECKING:
    from hpcflow.sites.schema import Site

_OF_COMMANDS = (
    of_shell.plain_sh,
    of_shell.cut_off_options,
    of_shell.spaced_assignments,
    of_shell.dashes,
    of_launchers.missing,
    of_launchers.doubled,
    of_logs.folder,
    of_pbs.variables,
    of_pbs.commands,
)


def check(path: Path, site: "Site | None") -> list[LintFinding]:
    script = Script(path)
    mistyped = list(of_lines.typography(script))
    findings = [*of_lines.shebang(script), *of_lines.line_ends(script), *of_lines.ignored_directives(script), *mistyped]
    of_values = of_options.check(script, site.plugin_options if site else None)
    findings += [found for found in of_values if found.line not in {other.line for other in mistyped}]
    findings += [*of_pbs.directives(script), *_of_commands(script, site is not None and site.scheduler == "slurm")]
    if site and site.scheduler == "slurm":
        from hpcflow.linter import of_site

        findings += [*of_site.limits(script, site), *of_site.modules(script, site), *of_site.cuda(script, site)]
    return sorted(dict.fromkeys(findings), key=lambda found: found.line)


def _of_commands(script: Script, on_a_site: bool) -> Findings:
    broken = list(of_shell.syntax(script))
    yield from broken
    # An open quote hides the commands after it, and a script in Python has none.
    if not broken and script.interpreter.endswith("sh"):
        for rule in _OF_COMMANDS:
            yield from rule(script)
        yield from of_gpus.requested(script, on_a_site)
