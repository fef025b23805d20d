"""Rules on the shell code: whether it can be parsed, and whether the shell after #! is the one it is written for."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator

from hpcflow.linter import Findings, LintFinding
from hpcflow.linter.batch_script import DASHES, Script, Severity, line_of, text_of

_BASH_COMMANDS = ("source", "pushd", "popd", "shopt", "let", "mapfile", "readarray")
# A kind of node in the syntax tree, how bash's own form of it starts, and what to call that.
_BASH_SYNTAX = {
    "test_command": (r"\[\[", "[[ ]]"),
    "array": ("", "an array"),
    "function_definition": (r"function\s", "the word `function`"),
    "c_style_for_statement": ("", "for (( ))"),
    "process_substitution": ("", "<( )"),
    "herestring_redirect": ("", "<<<"),
    "file_redirect": ("&>", "&>"),
    "brace_expression": ("", "a range in braces"),
    "declaration_command": ("declare|typeset", "`declare`"),
    "expansion": (r"\$\{\w+(/|:[0-9]|\^|,)", "a substitution in ${ }"),
}
_DEFINES_MODULE = re.compile(r"(?i)profile|modules?\b|lmod|/init/")


def syntax(script: Script) -> Findings:
    """Asks bash itself, since tree-sitter rejects much that bash takes."""
    if script.interpreter not in ("bash", "sh") or not (said := _parsed("\n".join(script.lines))):
        return
    if failure := re.search(r"(?m)^bash: (?:line (\d+): )?(?:syntax error:? |(?=unexpected |conditional ))(.*)", said):
        line, reason, advice = int(failure[1] or 0), failure[2], "correct the line"
        if re.search("EOF|end of file", reason):
            line = _left_open(script, line if "matching" in reason else 0)
            advice = "close the quote, brace or block that opens at or after this line"
        if line <= script.end:  # bash parses as it goes, so it never sees what follows an exit.
            fix = f"{advice}, and check with: bash -n {shlex.quote(str(script.path))}"
            yield LintFinding("shell-syntax", "error", f"bash stops with a syntax error: {reason}", fix, line)
    elif opened := re.search(r"here-document at line (\d+) delimited by end-of-file \(wanted `(.*)'\)", said):
        ends = (number for number, text in script.numbered() if number > int(opened[1]) and text.strip() == opened[2])
        if (line := next(ends, 0)) and "".join(script.lines[line:]).strip():
            message = f"{opened[2]} has spaces around it, so the here-document does not end, and no later line runs"
            yield LintFinding("shell-syntax", "warning", message, opened[2], line)


def _parsed(text: str) -> str:
    """What bash says on reading it. With -n it runs nothing, and the bare environment gives it no start-up file."""

    def bash(*options: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["bash", "--norc", *options],
            input=text,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=20,
        )

    try:
        said = bash("-n", "-O", "extglob").stderr  # The script, or a file that it sources, may turn extglob on.
        # The bash of macOS is too old to judge a cluster's.
        return "" if said and "version 3." in bash("--version").stdout else said
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _left_open(script: Script, named: int) -> int:
    """bash names the line of an open quote, but for an open brace or block, the last line or none."""
    brace = next((number for number, text in script.numbered() if re.match(r"[^#]*\$\{[^}]*$", text)), None)
    broken = [node for node in script.nodes if node.is_error] + [node for node in script.nodes[1:] if node.has_error]
    last = len(script.lines) - (script.lines[-1] == "")
    return brace or (named if 0 < named <= last else line_of(broken[0]) if broken else last)


def cut_off_options(script: Script) -> Findings:
    reported = -1
    for command in script.commands:
        option, before = command.words[0], script.lines[command.line - 2]
        starts_line = re.match(r"\s*--?[A-Za-z]", script.lines[command.line - 1]) and option.startswith("-")
        if not starts_line or command.line == 1 or _hands_on(before) or command.line in script.here_documents:
            continue
        if command.line > reported + 1:  # The lines that follow are cut off by the same mistake.
            yield _cut_off(before, command.line, option)
        reported = command.node.end_point[0] + 1


def _hands_on(text: str) -> bool:
    """A backslash ends the line, outside a comment. A # in quotes or backticks starts none that lasts."""
    return text.endswith("\\") and not re.search(r"(^|\s)#", re.sub(r"""`.*?`|".*?"|'.*?'|\$\(.*?\)""", "_", text))


def _cut_off(before: str, line: int, option: str) -> LintFinding:
    outcome = f"so bash runs {option} as a separate command"
    if re.fullmatch(r"[^#]*\\\s+", before):
        message, fix, line = f"a space follows the backslash, {outcome}", before.rstrip(), line - 1
    elif "#" in before or not before.strip():
        message = f"a comment or an empty line comes before this line, {outcome}"
        fix = "move the comment or empty line out of the command, or comment out the remaining lines too"
    else:
        message, fix, line = f"this line does not end with a backslash, {outcome}", f"{before.rstrip()} \\", line - 1
    return LintFinding("shell-syntax", "warning", message, fix, line)


def spaced_assignments(script: Script) -> Findings:
    for command in script.commands:
        spaced = re.match(r"(\s*(\w+)) += *(?![=~])(.*)", script.lines[command.line - 1])
        if spaced and spaced[2] == command.words[0] and spaced[2] not in ("echo", "printf"):
            message = f"there is a space before the =, so bash runs {spaced[2]} as a command and sets no variable"
            yield LintFinding("shell-syntax", "warning", message, f"{spaced[1]}={spaced[3]}", command.line)


def dashes(script: Script) -> Findings:
    for command in script.commands:
        for node in command.node.named_children if command.words[0] not in ("echo", "printf") else ():
            if re.match(rf"-?[{DASHES}]-?[A-Za-z]", word := text_of(node)):
                message = f"{word} starts with a typographic dash instead of a hyphen, so it is not read as an option"
                yield LintFinding("unicode-dash", "warning", message, "type one or two plain hyphens", line_of(node))


def plain_sh(script: Script) -> Findings:
    if script.interpreter not in ("sh", "dash") or not (used := min(_bashisms(script), default=None)):
        return
    # On Red Hat and SUSE, sh is bash. A machine that has sbatch shows which it is on the cluster.
    here = shutil.which("sbatch") and os.path.basename(os.path.realpath("/bin/sh")) == "dash"
    severity: Severity = "warning" if here or script.interpreter == "dash" else "note"
    where = "this machine's sh is dash" if here else "sh is dash on Debian and Ubuntu"
    lacks = "the script names dash" if script.interpreter == "dash" else where
    number, text = next((number, text) for number, text in script.numbered() if text.lstrip().startswith("#!"))
    fix = re.sub(r"\b(da)?sh\b", "bash", text.strip(), count=1)
    yield LintFinding(
        "sh-not-bash", severity, f"line {used[0]} has {used[1]}, which needs bash, and {lacks}", fix, number
    )


def _bashisms(script: Script) -> Iterator[tuple[int, str]]:
    # bash hands `module` down to its children as a function. Another sh must read the file that defines it.
    defined = bool(re.search(r"\s-\w*l", script.lines[0]))
    for command in script.commands:
        program = command.words[0]
        defined = defined or (program == "." and bool(_DEFINES_MODULE.search(" ".join(command.words))))
        if program in _BASH_COMMANDS or (program in ("module", "ml") and not defined):
            yield command.line, f"`{program}`"
        elif program == "set" and "pipefail" in command.words:
            yield command.line, "pipefail"
    for node in script.nodes:
        if node.type in _BASH_SYNTAX and re.match(_BASH_SYNTAX[node.type][0], text_of(node)):
            yield line_of(node), _BASH_SYNTAX[node.type][1]
