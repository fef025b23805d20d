"""The rule on a script that is written for a GPU and asks for none."""

import re
from collections.abc import Iterator

from hpcflow.linter import Findings, LintFinding, programs
from hpcflow.linter.batch_script import BRANCHES, Script, Severity, is_inside
from hpcflow.slurm import options

_MODELS = r"gpu|[vaph]100|a[46]0|h200|k[248]0|\bt4\b|l40|mi[0-9]{2,3}|rtx|gtx|tesla|volta|pascal|ampere|kepler|dgx"
# A request in any form: for none, mistyped, by a node's features, or to another scheduler or a site's wrapper.
_DECIDES = re.compile(
    rf"(?i)#(PBS|BSUB|\$|[^S\W]BATCH).*({_MODELS})|#YBATCH"
    rf"|\s*#S[A-Z]{{4,6}}[^#]*(gres\S*?\W+(mps|shard|[dnhx][cp]u|{_MODELS})|\s--?gpus?\b|\s-G|tres-per"
    rf"|(\s(?-i:-C)|constraint)[^#]*({_MODELS}))"
)
_TOLD_TO = re.compile(
    r"(?i)(?<!\S)(--(device|accelerator)[= ](gpu|cuda)\S*"
    r"|--(use[-_]|num[-_]|n[-_]?)?(gpus?|cuda)(?=[= ]|$)(?![= ](0|-1|false|no|none|off|cpu)\b|[= ]\$))"
)
_TOLD_NOT_TO = re.compile(r"(?i)--(device|accelerator)[= ]cpu|--(no[-_](cuda|gpu)|cpu)(?!\S)")
# Commands that ask for GPUs themselves, or whose work runs outside the job.
_ELSEWHERE = re.compile(
    r"\b(srun|salloc)\b.* (--gpus|--gres|-G)|^(snakemake|nextflow|sbatch|ssh|(sudo |nvidia-)?docker)\b"
)
_PER_GPU = ("mem-per-gpu", "ntasks-per-gpu", "cpus-per-gpu")
_FIX = "#SBATCH --gpus-per-node=1"


def requested(script: Script, on_a_site: bool) -> Findings:
    work = [words for _, words in programs.work(script)]
    if script.gpus_per_node or not script.header or _has_decided(script, work):
        return
    line = script.header[-1][0]
    if name := next((name for name in _PER_GPU if name in script.obeyed), None):
        message = f"the script has --{name}, but asks for no GPU. Add this line"
        yield LintFinding("no-gpu-requested", "warning", message, _FIX, line)
        return
    needs, hints = list(_needs(script)), list(_hints(script, work))
    if not (needs or hints):
        return
    # Where nodes are given whole, their GPUs come unasked. A job that asks for part of the memory expects to share one.
    shares = any(options.mebibytes(script.value(name) or "0") for name in options.MEMORIES)
    sure = on_a_site or (shares and bool(needs))
    severity: Severity = "warning" if sure else "note"
    outcome = "so it will see none" if sure else "and most clusters give a job no GPU unless it asks"
    message = f"{(needs + hints)[0]}, but the job asks for no GPU, {outcome}. If the job needs a GPU, add this line"
    yield LintFinding("no-gpu-requested", severity, message, _FIX, line)


def _has_decided(script: Script, work: list[list[str]]) -> bool:
    hidden = any(name == "CUDA_VISIBLE_DEVICES" and value in ("", "-1") for name, value in script.assignments)
    # A job that has its nodes to itself gets their GPUs too.
    if hidden or script.value("exclusive") is not None or any(map(_DECIDES.match, script.lines)):
        return True
    return any(_ELSEWHERE.search(text) or _TOLD_NOT_TO.search(text) for text in map(" ".join, work))


def _needs(script: Script) -> Iterator[str]:
    for command, words in programs.work(script):
        told = _TOLD_TO.search(" ".join(words))
        if told and not is_inside(command.node, *BRANCHES):
            yield f"line {command.line} has {told[0]}"


def _hints(script: Script, work: list[list[str]]) -> Iterator[str]:
    """Scripts for CPUs have these too, to compile, or because they were copied."""
    for command in script.commands:
        if command.words[0] == "nvidia-smi" or "--nv" in command.words:
            yield f"line {command.line} has {'--nv' if '--nv' in command.words else 'nvidia-smi'}"
    if not any(programs.has(words, programs.INTERPRETER) or words[0].startswith("./") for words in work):
        return
    partitions = script.value("partition") or ""
    if all(re.search(r"(?i)(?<!no)(?<!non-)(?<!no-)gpu", name) for name in partitions.split(",")):
        yield f"the script names the partition {partitions}"
    for line, name in programs.loaded_modules(script):
        if re.match(r"(?i)cuda|cudnn|nccl|tensorflow-gpu", name):
            yield f"line {line} loads {name}"
    if any(name == "CUDA_VISIBLE_DEVICES" for name, _ in script.assignments):
        yield "the script sets CUDA_VISIBLE_DEVICES"
