"""Applies every rule to a script."""

from pathlib import Path
from typing import TYPE_CHECKING

from hpcflow.linter import LintFinding, of_commands, of_lines, of_options
from hpcflow.linter.batch_script import Script

if TYPE_CHECKING:
    from hpcflow.sites.schema import Site


def check(path: Path, site: "Site | None") -> list[LintFinding]:
    script = Script(path)
    mistyped = list(of_lines.typography(script))
    findings = [*of_lines.shebang(script), *of_lines.line_ends(script), *of_lines.ignored_directives(script), *mistyped]
    of_values = of_options.check(script, site.plugin_options if site else ())
    findings += [found for found in of_values if found.line not in {other.line for other in mistyped}]
    findings += [*of_commands.launcher(script), *of_commands.gpus_requested(script), *of_commands.pbs(script)]
    if site and site.scheduler == "slurm":
        from hpcflow.linter import of_site

        findings += [*of_site.limits(script, site), *of_site.modules(script, site), *of_site.cuda(script, site)]
    return sorted(dict.fromkeys(findings), key=lambda found: found.line)
