"""Rules on the directives' names and values."""

import contextlib
import difflib
import itertools
import math
import re
import shlex
from collections.abc import Container, Iterator
from datetime import timedelta

from hpcflow.linter import LintFinding
from hpcflow.linter.batch_script import Script, Severity
from hpcflow.linter.directives import Directive
from hpcflow.slurm import options
from hpcflow.slurm.times import format_time, parse_time

Findings = Iterator[LintFinding]
# What other schedulers, older releases and guesses call them.
_MEANT = {
    **dict.fromkeys(["name", "jobname"], "job-name"),
    **dict.fromkeys(["walltime", "wall-time", "timelimit", "time-limit"], "time"),
    **dict.fromkeys(["cpus", "cores", "ncpus"], "cpus-per-task"),
    **{"memory": "mem", "queue": "partition", "project": "account", "workdir": "chdir", "gpu": "gpus"},
    **{"email": "mail-user", "tasks": "ntasks", "node": "nodes", "share": "oversubscribe", "ppn": "ntasks-per-node"},
}
# Of widespread plugins: Shifter, Pyxis and others.
_OF_PLUGINS = re.compile(r"image|module|volume|x11|auks|gpu_cmode|nvmps|container-(?!id$)[a-z-]+|no-container-[a-z-]+")
_PATHS = ("output", "error", "input", "chdir")
_FREE_TEXT = ("job-name", "comment", "account", "mail-user", "wckey")


def check(script: Script, site_options: Container[str]) -> Findings:
    """At most one finding of each line's names and values, as one mistake upsets the words after it."""
    done, previous = set(), None
    for directive, following in itertools.zip_longest(script.directives, script.directives[1:]):
        found = (
            _of_value(script, directive)
            if directive.option
            else _of_stranger(script, directive, previous, site_options)
        )
        stray_follows = following and following.line == directive.line and following.first.text[0] != "-"
        if found and found.rule == "bad-memory" and stray_follows:  # As in `--mem=16 GB`, where the word says more.
            found = None
        if found and directive.line not in done:
            yield found
        if found or not directive.option:
            done.add(directive.line)
        previous = directive
    asked = [script.intended[name] for name in options.MEMORIES if name in {one.name for one in script.directives}]
    if len(asked) > 1 and not any("hetjob" in text for _, text in script.header):
        first, last = sorted(asked, key=lambda one: one.line)[-2:]
        message = f"--{first.name} and --{last.name} exclude each other: keep one"
        fix = script.with_words(last, "") if first.line == last.line else f"#{script.lines[last.line - 1]}"
        yield LintFinding("bad-memory", "error", message, fix, last.line)


def _of_stranger(
    script: Script, directive: Directive, previous: Directive | None, site_options: Container[str]
) -> LintFinding | None:
    word, line = directive.first.text, directive.line
    name, equals, value = word.lstrip("-").partition("=")
    if word.startswith("--") and name in site_options:
        return None
    if word.startswith("--") and _OF_PLUGINS.fullmatch(name):
        return LintFinding(
            "unknown-option", "note", f"--{name} works only where a plugin adds it", script.lines[line - 1], line
        )
    if previous and previous.line == line and not word.startswith("-") and not (equals and name in options.BY_NAME):
        return _of_stray_word(script, directive, previous)
    plain, fitting = name.lower().replace("_", "-"), [option.name for option in options.named(name)]
    nearest = difflib.get_close_matches(plain, options.BY_NAME, n=1)
    letter = options.BY_LETTER.get(name)
    meant = letter.name if letter else _MEANT.get(plain) or next(iter(nearest), None)
    message = f"sbatch has no option {word.partition('=')[0]}"
    if len(fitting) > 1 and word.startswith("--"):
        message = f"--{name} could be any of {', '.join(fitting[:6])}"
    value = script.lines[line - 1][directive.first.start : directive.first.end].partition("=")[2]
    fix = script.with_words(directive, f"--{meant}{equals}{value}") if meant else f"#{script.lines[line - 1]}"
    return LintFinding("unknown-option", "error", message, fix, line)


def _of_stray_word(script: Script, stray: Directive, previous: Directive) -> LintFinding:
    strays = [one for one in script.directives if one.line == stray.line and not one.option]
    whole = Directive(previous.option, None, previous.first, strays[-1].last)
    value = " ".join(filter(None, [previous.value, *(one.first.text for one in strays)]))
    if previous.name in options.TIMES:
        rule, value = "bad-time", _better_time(value)
    elif previous.name in options.SIZES:
        rule, value = "bad-memory", _better_size(value)
    elif previous.name in (*_FREE_TEXT, *_PATHS) and previous.value and not previous.value.endswith(","):
        rule, value = "bad-directive", shlex.quote(value)
    else:
        rule, value = "bad-directive", previous.value if previous.value and "," not in value else value.replace(" ", "")
    message = f"sbatch does not know what to do with the word {stray.first.text!r}; a value with blanks needs quotes"
    if previous.option and previous.option.value == "none":
        return LintFinding(rule, "error", message, script.with_words(whole, previous.first.text), stray.line)
    return script.about(whole, rule, "error", message, value)


def _of_value(script: Script, directive: Directive) -> LintFinding | None:
    assert directive.option
    name, value, typed, line = directive.name, directive.value, directive.first.text, directive.line
    long_name = re.match(r"-([a-z][a-z-]+)(=|$)", typed)
    if long_name and long_name[1] in options.BY_NAME:
        message = f"with one hyphen, {typed} is -{typed[1]} with the value {typed[2:]}"
        return LintFinding("unknown-option", "error", message, script.with_words(directive, f"-{typed}"), line)
    if directive.option.value == "none" and value is not None:
        return LintFinding(
            "bad-value", "error", f"--{name} takes no value", script.with_words(directive, f"--{name}"), line
        )
    if directive.option.newer:
        return LintFinding(
            "unknown-option", "note", f"--{name} needs a Slurm newer than 22.05", script.lines[line - 1], line
        )
    rule = "bad-time" if name in options.TIMES else "bad-memory" if name in options.SIZES else "bad-value"
    if directive.option.value == "required" and (value is None or (directive.last.line != line and value[0] == "-")):
        return script.about(directive, rule, "error", f"--{name} needs a value, and takes whatever comes next", "VALUE")
    if value is None:
        return None
    if value.startswith("=") and name not in _FREE_TEXT:  # -N=2, or --time = 10
        rest = script.lines[line - 1][directive.last.start :].partition("=")[2].lstrip()
        fix = f"{script.lines[line - 1][: directive.first.start]}--{name}={rest}"
        return LintFinding(rule, "error", "the = becomes part of the value; only --NAME=VALUE has one", fix, line)
    return _of_variable(script, directive, value) or _of_form(script, directive, value)


def _of_variable(script: Script, directive: Directive, value: str) -> LintFinding | None:
    name = directive.name
    variable = re.search(r"\$[A-Za-z_{(0-9]|`" + "|^~" * (name in _PATHS), value)
    source = script.lines[directive.last.line - 1][directive.last.start : directive.last.end]
    if not variable or name == "wrap" or (name in _FREE_TEXT and "'" in source):  # Those quotes say that it is meant.
        return None
    patterns = {
        "SLURM_JOB_?ID": "%j",
        "SLURM_ARRAY_JOB_ID": "%A",
        "SLURM_ARRAY_TASK_ID": "%a",
        "SLURM_JOB_NAME": "%x",
        "USER": "%u",
    }
    fixed = value
    for known, pattern in patterns.items() if name in _PATHS[:3] else ():
        fixed = re.sub(rf"\$(?:\{{{known}\}}|{known}\b)", pattern, fixed)
    message = f"sbatch expands nothing in a directive, so --{name} is literally {value}"
    fix = script.with_words(directive, f"--{name}={fixed}")
    if re.search(r"[$`]|^~", fixed):
        message += "; write it out, or give it on the command line"
        fix = f'sbatch --{name}="{re.sub("^~", "$HOME", fixed)}" {shlex.quote(script.path.name)}'
    severity: Severity = "warning" if name in ("job-name", "comment") else "error"
    return LintFinding("variable-in-directive", severity, message, fix, directive.line)


def _of_form(script: Script, directive: Directive, value: str) -> LintFinding | None:
    name = directive.name
    if name in options.TIMES and options.minutes(value) is None:
        message = f"{value!r} is not MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]]"
        return script.about(directive, "bad-time", "error", message, _better_time(value))
    if name == "time" and re.fullmatch(r"0*[1-9][0-9]*:[0-9]+", value):
        return script.about(directive, "bad-time", "note", f"{value} is minutes and seconds, not hours", f"{value}:00")
    if name in options.SIZES and options.mebibytes(value) is None:
        message = f"{value!r} is not a whole number with K, M, G or T"
        return script.about(directive, "bad-memory", "error", message, _better_size(value))
    if name in options.MEMORIES and re.fullmatch(r"[1-9][0-9]?", value):
        return script.about(
            directive, "bad-memory", "warning", f"without a unit, this is {value} megabytes", f"{value}G"
        )
    if name in options.FORMS and not re.fullmatch(options.FORMS[name][0], value):
        _, should_be, example = options.FORMS[name]
        better = value.replace("=", ":") if name == "gres" else example
        return script.about(directive, "bad-value", "error", f"--{name} should be {should_be}, not {value!r}", better)
    return None


def _better_time(text: str) -> str:
    """The likeliest reading."""
    text = re.sub(r"(?i)(?<=\d) ?hrs?\b", "h", text).strip()
    number = r"(\d{1,6}(?:\.\d+)?)"
    forms = {
        rf"{number}": (1,),
        rf"{number} ?h[a-z]*": (60,),
        rf"{number} ?d[a-z]*": (1440,),
        rf"{number} ?s[a-z]*": (1 / 60,),
        rf"{number}[:-]{number}[:-]{number}": (60, 1, 1 / 60),
        rf"{number}\.(\d\d)\.(\d\d)": (60, 1, 1 / 60),
        rf"{number}[:-]{number}[:-]{number}[:-]{number}": (1440, 60, 1, 1 / 60),
    }
    for form, units in forms.items():
        if match := re.fullmatch(form, text, re.IGNORECASE):
            minutes = sum(float(part) * unit for part, unit in zip(match.groups(), units, strict=True))
            return format_time(timedelta(minutes=max(1, math.ceil(minutes))))
    with contextlib.suppress(ValueError):
        return format_time(parse_time(text))
    return "HH:MM:SS"


def _better_size(text: str) -> str:
    match = re.match(r"(?i)\s*(\d{1,12}(?:[.,]\d+)?)\s*([KMGT]?)", re.sub(r",(?=\d{3}(?!\d))", "", text))
    if not match:
        return "4G"
    size = math.ceil(float(match[1].replace(",", ".")) * 1024.0 ** ("KMGT".index(match[2].upper() or "M") - 1))
    return f"{size // 1024}G" if size % 1024 == 0 else f"{size}M"
