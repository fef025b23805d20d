"""What a script's commands are: launchers, programs that do the work, or chores around it."""

import os
import re

from hpcflow.linter.batch_script import Command, Script

#: Each starts processes on other nodes, or hands work to other jobs.
LAUNCHER = re.compile(
    r"srun|mpirun\w*(\..+)?|mpiexec\w*(\..+)?|orterun|prun|mpprun|horovodrun|ibrun|aprun|jsrun|lrun|ccc_mprun|charmrun"
    r"|oshrun|upcrun|cafrun|deepspeed|ssh|pdsh|clush|parallel|parallel-command-processor|pbsdsh|launcher|paramrun|flux"
    r"|dask|dask-\w+|spark-[\w.-]+|start-(all|master|workers?|slaves?|dfs|yarn)\.sh|ipcluster|greasy|hq|sbatch|runcompss"
    r"|snakemake|nextflow|cromwell\S*|toil\S*|[qr]launch|nf-core|foamJob|runParallel"
)
INTERPRETER = re.compile(r"i?python[\d.]*|Rscript|R|julia|java|matlab|perl|jupyter(-\w+)?|papermill|\S+\.(py|R)")
#: Each starts several processes on its own node.
FORKER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate|ray|xargs|make|wait")
_CHORES = re.compile(
    r"\.|:|\[|source|module|ml|conda|mamba|micromamba|spack|pyenv|workon|activate|deactivate|virtualenv|pip[\d.]*|uv"
    r"|cd|pushd|popd|pwd|ls|mkdir|mktemp|cp|mv|rm|rmdir|ln|rsync|scp|tar|unzip|zip|gzip|gunzip|touch|chmod|chown|chgrp"
    r"|echo|printf|cat|tee|head|tail|cut|sed|awk|grep|egrep|tr|sort|uniq|wc|find|basename|dirname|realpath|readlink"
    r"|date|sleep|hostname|uname|whoami|id|env|printenv|which|type|command|man|nproc|lscpu|free|df|du|nvidia-smi|nvcc"
    r"|set|unset|shopt|ulimit|umask|trap|exit|return|true|false|test|read|shift|let|expr|bc|seq|eval|break|continue"
    r"|git|wget|curl|wandb|scontrol|squeue|sacct|sstat|seff|sinfo|mail|wait|unalias|alias|getopts|mapfile|readarray"
)
_PREFIX = re.compile(r"time|exec|nohup|nice|stdbuf|env|eval|timeout|xvfb-run|-.*|\w+=.*|[0-9]+[smhd]?")
_SUBCOMMANDS = "load|add|unload|rm|swap|switch|purge|reset|restore|list|av|avail|spider|show|use|unuse|save|is-loaded"


def words(script: Script, command: Command) -> list[str]:
    """From the program on, with what is known of variables, and the words of any command that it is given in quotes."""
    found = script.expanded(" ".join(command.words)).replace("\\\n", " ").split()
    while len(found) > 1 and (_PREFIX.fullmatch(found[0]) or found[0] == "/usr/bin/time"):
        found = found[1:]
    return found


def name(word: str) -> str:
    return os.path.basename(word.strip("`();"))


def has(command: list[str], pattern: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(name(word)) for word in command)


def work(script: Script) -> list[tuple[Command, list[str]]]:
    """Every command that is no chore, with its words."""
    functions = {node.children[0].text for node in script.nodes if node.type == "function_definition"}
    found = ((command, words(script, command)) for command in script.commands)
    return [(one, said) for one, said in found if said and not _is_chore(said) and said[0].encode() not in functions]


def _is_chore(command: list[str]) -> bool:
    program, text = name(command[0]), " ".join(command[1:])
    if program in ("conda", "mamba", "micromamba", "uv") and text.startswith("run "):
        return False
    if program == "srun":  # To copy data to each node, or list the nodes.
        return has(command, re.compile("hostname|nvidia-smi|mkdir|cp|rsync|tar")) and not has(command, INTERPRETER)
    if INTERPRETER.fullmatch(program):
        return bool(re.match(r"(--version|-V|-m (pip|venv)|setup\.py)\b|-c .*\bprint\(", text))
    return bool(_CHORES.fullmatch(program))


def loaded_modules(script: Script) -> list[tuple[int, str]]:
    """Each with its line, in order, without those that are unloaded again."""
    loaded: list[tuple[int, str]] = []
    for command in script.commands:
        program, *words = [word for word in command.words if not word.startswith("-")] or [""]
        if program == "ml" and words and not re.fullmatch(_SUBCOMMANDS, words[0]):
            words.insert(0, "load")
        if program not in ("module", "ml") or not words:
            continue
        gone = {"unload": words[1:], "rm": words[1:], "swap": words[1:2], "switch": words[1:2]}.get(words[0], [])
        if words[0] in ("purge", "reset"):
            loaded = []
        loaded = [
            (line, name) for line, name in loaded if name.partition("/")[0] not in {g.partition("/")[0] for g in gone}
        ]
        new = words[1:] if words[0] in ("load", "add") else words[2:] if words[0] in ("swap", "switch") else []
        loaded += [(command.line, name) for name in new if not re.search(r"[$`]", name)]
    return loaded
