"""Rules on the file and its lines: whether sbatch reads them at all."""

import difflib
import re
import shlex

from hpcflow.linter import Findings, LintFinding, directives
from hpcflow.linter.batch_script import DASHES, Script
from hpcflow.slurm import options

_SPACES = "[\xa0\u2000-\u200b\u202f\u3000\ufeff]"
_OF_WRAPPERS = ("YBATCH",)  # Directives of the programs that sites put in front of sbatch.
_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")


def shebang(script: Script) -> Findings:
    if script.raw.startswith(b"#!"):
        return
    written = next((text.strip() for text in script.lines if re.match(r"\s*#!\s*/", text)), None)
    reason = (
        "this file starts with a byte-order mark"
        if script.raw.startswith(b"\xef\xbb\xbf")
        else "line 1 does not start with them"
    )
    reason = "something comes before them" if written and reason.startswith("line") else reason
    message = f"sbatch refuses a script unless its very first characters are #!, and {reason}"
    yield LintFinding("missing-shebang", "error", message, written or "#!/bin/bash")


def line_ends(script: Script) -> Findings:
    found = script.raw.find(b"\r\n" if b"\n" in script.raw else b"\r")
    if found >= 0:
        line = script.raw.count(b"\n", 0, found) + 1
        path = shlex.quote(str(script.path))
        convert = r"s/\r$//" if b"\n" in script.raw else r"s/\r/\n/g"
        message = f"sbatch refuses DOS line endings. Convert them with: sed -i '{convert}' {path}"
        yield LintFinding("dos-line-endings", "error", message, script.lines[line - 1], line)


def ignored_directives(script: Script) -> Findings:
    for number, text in script.numbered():
        near = re.match(r"\s*(#?)([A-Za-z]{4,8})(\s+-.*)", text)
        if number in script.here_documents:
            continue
        if text.lstrip().startswith("#SBATCH") and number > script.first_command:
            message = f"sbatch ignores directives after the first command. Move this above line {script.first_command}"
            yield LintFinding("directive-after-command", "error", message, text.strip(), number)
        elif re.match(r"\s+#SBATCH", text):
            yield LintFinding(
                "ignored-directive", "error", "sbatch ignores an indented directive", text.strip(), number
            )
        elif near and _looks_like_sbatch(*near.groups()) and number <= script.first_command:
            message = f"sbatch reads only lines that start with #SBATCH, not {near[1]}{near[2]}"
            yield LintFinding("ignored-directive", "error", message, f"#SBATCH{near[3]}", number)


def _looks_like_sbatch(mark: str, word: str, rest: str) -> bool:
    if not mark:
        return word == "SBATCH"
    if "SBATCH" in word or word in _OF_WRAPPERS:  # It is read, or is switched off on purpose, as in #xSBATCH.
        return False
    first = next(directives.parse(directives.words_of(rest, 1)[0]), None)
    if re.fullmatch("[^S]BATCH", word) and not (first and first.option):  # A wrapper that has options of its own.
        return False
    return difflib.SequenceMatcher(None, word.upper(), "SBATCH").ratio() > 0.8


def typography(script: Script) -> Findings:
    """What a word processor or a web page makes of a directive."""
    for number, text in script.header:
        words, open_quote = directives.words_of(text, number)
        own = text[: words[-1].end] if words else ""
        dashed = [word for word in words if _has_false_dash(word.text)]
        if dashed:
            fixed = text
            for word in reversed(dashed):
                fixed = fixed[: word.start] + _with_hyphens(fixed[word.start : word.end]) + fixed[word.end :]
            yield LintFinding(
                "unicode-dash", "error", f"{dashed[0].text} has a typographic dash instead of a hyphen", fixed, number
            )
        elif re.search(_SPACES, re.sub("\".*?\"|'.*?'", "", own)):
            message = "this line has a special space character, so sbatch reads it as part of a word"
            yield LintFinding("bad-directive", "error", message, re.sub(_SPACES, " ", text), number)
        elif re.search("[= ][\u201c\u2018]", re.sub("\".*?\"|'.*?'", "", own)):
            message = "sbatch does not treat curly quotes as quotes, so they become part of the value"
            yield LintFinding("bad-directive", "error", message, text.translate(_QUOTES), number)
        elif open_quote:
            fix = _with_quote_mended(text)
            yield LintFinding("bad-directive", "error", "this line has a quote that is not closed", fix, number)


def _with_quote_mended(text: str) -> str:
    """An apostrophe is escaped, a quote that starts a value is closed, and one that only ends it is dropped."""
    if re.search(r"\w'\w", text):
        return re.sub(r"(?<=\w)'(?=\w)", r"\\'", text)
    if opened := re.fullmatch(r"""(.*[=\s](["']).*?)(\s+#.*|\s*)""", text):
        return opened[1] + opened[2] + opened[3]
    return re.sub(r"""(["'])(?!.*\1)""", "", text, count=1)


def _has_false_dash(word: str) -> bool:
    """In an option's name, or between the numbers of a time or a range. A job's name may have any."""
    name, _, value = word.partition("=")
    in_numbers = re.fullmatch(rf"[0-9]+[{DASHES}][0-9:%]+", value or name)
    return bool(in_numbers or (name[0:1] in f"-{DASHES}" and re.search(f"[{DASHES}]", name)))


def _with_hyphens(word: str) -> str:
    plain = re.sub(f"[{DASHES}]", "-", word)
    name = plain.lstrip("-").partition("=")[0]
    if not plain.startswith("-"):
        return plain
    return ("--" if len(name) > 1 and options.named(name) else "-") + plain.lstrip("-")
