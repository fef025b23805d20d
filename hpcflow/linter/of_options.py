"""Rules on the directives' names and values."""

import itertools
import re
import shlex
from collections.abc import Container

from hpcflow.linter import Findings, LintFinding, Rule, corrections
from hpcflow.linter.batch_script import Script, Severity
from hpcflow.linter.directives import Directive
from hpcflow.slurm import options

# Of widespread plugins: Shifter, Pyxis, EAR, uenv and others.
_OF_PLUGINS = re.compile(
    r"image|module|volume|x11|auks|gpu_cmode|nvmps|container-(?!id$)[a-z-]+|no-container-[a-z-]+|ear(-[a-z-]+)?"
    r"|uenv(-[a-z-]+)?|view|environment|singularity-[a-z-]+|quotatype|gpu-mps|gpu-accounting|perf|startx|disable-[a-z-]+"
)
_OF_SRUN = re.compile(r"mpi|cpu[-_]bind|kill-on-bad-exit|label|pty|unbuffered|exact|overlap|multi-prog|preserve-env")
_PATHS = ("output", "error", "input", "chdir")
_LABELS = ("job-name", "comment")
_FREE_TEXT = (*_LABELS, "account", "mail-user", "wckey")
_ASK = "check that `sbatch --help` lists it on the cluster"
_LISTS = ("partition", "nodelist", "exclude", "mail-type", "array", "licenses")


def check(script: Script, site_options: Container[str] | None) -> Findings:
    """At most one finding of each line's names and values, as one mistake upsets the words after it."""
    done: set[int] = set()
    previous = None
    for directive, following in itertools.zip_longest(script.directives, script.directives[1:]):
        if directive.line in done:
            continue
        found = (
            _of_value(script, directive)
            if directive.option
            else _of_stranger(script, directive, previous, site_options)
        )
        stray_follows = following and following.line == directive.line and following.first.text[0] != "-"
        if found and stray_follows and (found.rule == "bad-memory" or found.message.startswith(repr(directive.value))):
            found = None  # As in `--mem=1.5 GB`, where the stray word says more.
        if found:
            yield found
        if found or not directive.option:
            done |= {directive.line, directive.last.line}
        previous = directive
    asked = [script.obeyed[name] for name in options.MEMORIES if name in script.obeyed]
    if len(asked) > 1 and not script.heterogeneous:
        first, last = sorted(asked, key=lambda one: one.line)[-2:]
        message = f"--{first.name} and --{last.name} cannot be used together. Keep only one"
        fix = script.with_words(last, "") if first.line == last.line else f"#{script.lines[last.line - 1]}"
        yield LintFinding("bad-memory", "error", message, fix, last.line)


def _of_stranger(
    script: Script, directive: Directive, previous: Directive | None, site_options: Container[str] | None
) -> LintFinding | None:
    word, line = directive.first.text, directive.line
    name, equals, _ = word.lstrip("-").partition("=")
    is_long, text = word.startswith("--"), script.lines[line - 1]
    if (is_long and name in (site_options or ())) or (word == "--" and directive is script.directives[-1]):
        return None
    if is_long and _OF_PLUGINS.fullmatch(name):
        message = f"--{name} comes from a plugin that the site file does not list"
        return None if site_options is None else LintFinding("unknown-option", "note", message, _ASK, line)
    if previous and previous.line == line and not word.startswith("-") and not (equals and name in options.BY_NAME):
        return _of_stray_word(script, directive, previous)
    message = f"sbatch has no option {word.partition('=')[0]}"
    if is_long and len(fitting := options.named(name)) > 1:
        message = f"--{name} could be any of {', '.join(option.name for option in fitting[:6])}"
    elif _OF_SRUN.fullmatch(name):
        message = f"--{name} is an option of srun, not of sbatch"
        return LintFinding("unknown-option", "error", message, f"move {word} to the srun command", line)
    if name == "mem-per-task":
        return _of_memory_per_task(script, directive, message)
    if meant := corrections.option_name(name):
        value = text[directive.first.start : directive.first.end].partition("=")[2]
        return LintFinding(
            "unknown-option", "error", message, script.with_words(directive, f"--{meant}{equals}{value}"), line
        )
    if is_long and site_options is None and not fitting and corrections.could_be_a_plugins(name):
        message += ", and refuses the script unless a plugin on your cluster adds it"
        return LintFinding("unknown-option", "note", message, _ASK, line)
    fix = f"correct or remove {word}. `sbatch --help` lists the options"
    return LintFinding("unknown-option", "error", message, fix, line)


def _of_memory_per_task(script: Script, directive: Directive, message: str) -> LintFinding:
    typed = re.match(r"\S*?task[=\s]+(\w+)", script.lines[directive.line - 1][directive.first.start :])
    size = options.mebibytes(typed[1]) if typed else None
    share = corrections.as_size(size / (script.count("cpus-per-task") or 1)) if size else "SIZE"
    text = script.lines[directive.line - 1]
    fix = text.replace(typed[0] if typed else directive.first.text, f"--mem-per-cpu={share}", 1)
    message += ". Ask for memory per node (--mem) or per CPU (--mem-per-cpu)"
    return LintFinding("unknown-option", "error", message, fix, directive.line)


def _of_stray_word(script: Script, stray: Directive, previous: Directive) -> LintFinding:
    after = script.directives[script.directives.index(stray) :]
    strays = list(itertools.takewhile(lambda one: one.line == stray.line and not one.option, after))
    whole = Directive(previous.option, None, previous.first, strays[-1].last)
    name, text = previous.name, script.lines[stray.line - 1]
    value = " ".join(filter(None, [previous.value, *(one.first.text for one in strays)]))
    rule = _rule_for(name, "bad-directive")
    message = f"sbatch does not know what to do with the word {stray.first.text!r}"
    closed_up = re.sub(r" ?([,:]) ?", r"\1", value)
    if re.match(r"[<\[{]", value):
        message, better = f"{value} is a placeholder, which sbatch refuses", "VALUE"
    elif re.match(r"[;(<]|//", stray.first.text) or not (previous.option and previous.value is not None):
        remarked = f"{text[: stray.first.start]}# {text[stray.first.start :]}"
        if previous.option and previous.option.value == "optional" and len(strays) == 1:
            return script.about(whole, rule, "error", f"{message}. The value of --{name} needs an = before it", value)
        return LintFinding(rule, "error", f"{message}. A comment must start with #", remarked, stray.line)
    elif name in options.TIMES:
        better = corrections.time(value)
    elif name in options.SIZES:
        better = corrections.size(value)
    elif " " not in closed_up and name not in (*_LABELS, *_PATHS):
        message, better = f"{message}. A space ends a value", closed_up
    elif name in _LISTS:
        message, better = f"{message}. A list needs commas", closed_up.replace(" ", ",")
    elif name in (*_FREE_TEXT, *_PATHS, "wrap", "constraint"):
        message, better = f"{message}. A value with spaces needs quotes", shlex.quote(value)
        if text[previous.last.end - 1] == "\\":
            message += ", because a backslash protects a space only from Slurm 24.05"
    else:
        return LintFinding(rule, "error", message, f"give --{name} one value, or put # before a comment", stray.line)
    return script.about(whole, rule, "error", message, better)


def _rule_for(name: str, otherwise: Rule) -> Rule:
    return "bad-time" if name in options.TIMES else "bad-memory" if name in options.SIZES else otherwise


def _of_value(script: Script, directive: Directive) -> LintFinding | None:
    assert directive.option
    name, value, typed, line = directive.name, directive.value, directive.first.text, directive.line
    long_name = re.match(r"-([a-z][a-z-]+)(=|$)", typed)
    if long_name and (meant := corrections.known_name(long_name[1])):
        message = f"{typed} has only one hyphen, so sbatch reads it as -{typed[1]} with the value {typed[2:]}"
        rest = script.lines[line - 1][directive.first.start : directive.first.end].removeprefix(f"-{long_name[1]}")
        return LintFinding("unknown-option", "error", message, script.with_words(directive, f"--{meant}{rest}"), line)
    if not typed.startswith("--") and (meant := corrections.for_letter(typed[1], plain := (value or "").lstrip("="))):
        message = f"-{typed[1]} is short for --{name}, not for --{meant}"
        return LintFinding("bad-value", "error", message, script.with_words(directive, f"--{meant}={plain}"), line)
    if directive.option.value == "none" and value is not None:
        return LintFinding(
            "bad-value", "error", f"--{name} takes no value", script.with_words(directive, f"--{name}"), line
        )
    if directive.option.newer:
        return LintFinding(
            "unknown-option", "note", f"--{name} needs a Slurm newer than 22.05", script.lines[line - 1], line
        )
    rule = _rule_for(name, "bad-value")
    if directive.option.value == "required" and (value is None or (directive.last.line != line and value[0] == "-")):
        return script.about(
            directive, rule, "error", f"--{name} has no value, so sbatch uses the next word as its value", "VALUE"
        )
    if value is None:
        return None
    if value.startswith("=") and (name not in _LABELS or value == "="):  # -N=2, or --time = 10
        rest = script.lines[line - 1][directive.last.start :].partition("=")[2].lstrip()
        fix = f"{script.lines[line - 1][: directive.first.start]}--{name}={rest}"
        return LintFinding(
            rule, "error", "sbatch reads this = as part of the value. Write --NAME=VALUE, with no spaces", fix, line
        )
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
    message = f"sbatch does not expand variables or ~ in a directive, so --{name} is literally {value}"
    fix = script.with_words(directive, f"--{name}={fixed}")
    if re.search(r"[$`]|^~", fixed):
        message += ". Write the value in full, or give the option on the command line"
        fix = f'sbatch --{name}="{re.sub("^~", "$HOME", fixed)}" {shlex.quote(script.path.name)}'
        if re.search(r"\$\{?(SLURM_|[0-9])", fixed) or script.expanded(fixed) != fixed:  # Not yet set at submission.
            fix = script.with_words(directive, f"--{name}=VALUE")
    severity: Severity = "error"
    if name in _LABELS:  # A name that is set nowhere may be a template's, and be filled in before submission.
        own = "|".join(["SLURM_", "USER", "[0-9]", *(re.escape(other) + r"\b" for other, _ in script.assignments)])
        severity = "warning" if re.search(rf"\$(\(|\{{?({own}))|`", value) and not _is_template(script) else "note"
    return LintFinding("variable-in-directive", severity, message, fix, directive.line)


def _is_template(script: Script) -> bool:
    return any("$" in (script.value(name) or "") for name in (*options.FORMS, *options.SIZES, *options.TIMES))


def _of_form(script: Script, directive: Directive, value: str) -> LintFinding | None:
    name = directive.name
    if name in options.TIMES and options.minutes(value) is None:
        message = f"{value!r} is not MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]]"
        return script.about(directive, "bad-time", "error", message, corrections.time(value))
    if name == "time" and re.fullmatch(r"0*[1-9][0-9]*:[0-9]+", value):
        return script.about(
            directive, "bad-time", "note", f"{value} means minutes and seconds, not hours and minutes", f"{value}:00"
        )
    if name in options.SIZES and options.mebibytes(value) is None:
        message = f"{value!r} is not a whole number with K, M, G or T"
        return script.about(directive, "bad-memory", "error", message, corrections.size(value))
    if name in options.MEMORIES and re.fullmatch(r"[1-9][0-9]?", value):
        return script.about(
            directive, "bad-memory", "warning", f"without a unit, this is {value} megabytes", f"{value}G"
        )
    if name in options.FORMS and not re.fullmatch(options.FORMS[name][0], value):
        form, should_be, placeholder = options.FORMS[name]
        mended = corrections.punctuation(name, value)
        better = mended if re.fullmatch(form, mended) else placeholder
        return script.about(directive, "bad-value", "error", f"{value!r} is not {should_be}, as --{name} needs", better)
    return None
