"""The rule on what is left over from PBS."""

import re

from tree_sitter import Node

from hpcflow.linter import Findings, LintFinding
from hpcflow.linter.batch_script import BRANCHES, Script, Severity, is_inside, line_of, text_of

_SLURMS_FOR_PBS = {
    "PBS_O_WORKDIR": "SLURM_SUBMIT_DIR",
    "PBS_JOBID": "SLURM_JOB_ID",
    "PBS_JOBNAME": "SLURM_JOB_NAME",
    "PBS_ARRAYID": "SLURM_ARRAY_TASK_ID",
    "PBS_ARRAY_INDEX": "SLURM_ARRAY_TASK_ID",
    "PBS_NP": "SLURM_NTASKS",
    "PBS_NUM_NODES": "SLURM_JOB_NUM_NODES",
    "PBS_NUM_PPN": "SLURM_NTASKS_PER_NODE",
    "PBS_QUEUE": "SLURM_JOB_PARTITION",
    "PBS_O_HOST": "SLURM_SUBMIT_HOST",
    "PBS_O_HOME": "HOME",
}
_PBS_COMMANDS = {"qsub": "sbatch", "qstat": "squeue", "qdel": "scancel", "pbsdsh": "srun", "pbsdcp": "sbcast"}
_PBS_OPTIONS = {
    "N": "job-name",
    "q": "partition",
    "A": "account",
    "o": "output",
    "e": "error",
    "M": "mail-user",
    "t": "array",
}
_PBS_RESOURCES = {"walltime": "time", "nodes": "nodes", "ppn": "ntasks-per-node", "gpus": "gpus-per-node", "mem": "mem"}


def variables(script: Script) -> Findings:
    assigned = {name for name, _ in script.assignments}
    used = [(node, text_of(node)) for node in script.nodes if node.type == "variable_name"]
    used = [(node, name) for node, name in used if name.startswith("PBS_") and name not in assigned]
    tested = {name for node, name in used if _is_guarded(node)}
    for node, name in used:
        text = script.lines[line_of(node) - 1]
        if name in tested or not script.runs(line_of(node)):
            continue
        if re.search(rf"\b{_SLURMS_FOR_PBS.get(name, 'SLURM_JOB_NODELIST')}\b", text):  # Whichever of the two is set.
            continue
        message = f"${name} is a PBS variable. Under Slurm it is empty, unless the cluster imitates PBS"
        if re.match(rf"\s*cd\s+\$\{{?{name}\}}?\s*$", text):
            message += ". Then `cd` goes to your home folder"
        # A script for several clusters reads it only in its branch for PBS.
        sure = name in (*_SLURMS_FOR_PBS, "PBS_NODEFILE") and not is_inside(node, *BRANCHES)
        severity: Severity = "warning" if sure else "note"
        yield LintFinding("pbs-leftover", severity, message, _with_slurms(text, name), line_of(node))


def _is_guarded(node: Node) -> bool:
    """A script that tests the variable, or has another to fall back on, is written for both schedulers."""
    parent = node.parent
    while parent:
        if parent.type == "test_command" or (
            parent.type == "expansion" and re.match(r"\$\{\w+:?[-=+]", text_of(parent))
        ):
            return True
        parent = parent.parent
    return False


def _with_slurms(text: str, name: str) -> str:
    if name in _SLURMS_FOR_PBS:
        return re.sub(rf"\b{name}\b", _SLURMS_FOR_PBS[name], text)
    if name != "PBS_NODEFILE":
        return f"set {name} yourself, or remove it"
    variable = r'"?\$(?:\{PBS_NODEFILE\}|PBS_NODEFILE\b)"?'
    if re.search(r"\bmpi(run|exec)\b", text):  # It learns the nodes from Slurm.
        text = re.sub(rf"\s+--?(?:hostfile|machinefile|f)[= ]\s*{variable}", "", text)
    if name in text:
        return 'write the file first: PBS_NODEFILE=$(mktemp); srun hostname | sort > "$PBS_NODEFILE"'
    return text


def commands(script: Script) -> Findings:
    for command in script.commands:
        if (name := command.words[0]) in _PBS_COMMANDS:
            message = f"{name} is a PBS command. It works only if the cluster has installed a replacement for it"
            fix = f"use {_PBS_COMMANDS[name]}, which has different options"
            yield LintFinding("pbs-leftover", "note", message, fix, command.line)


def directives(script: Script) -> Findings:
    # Beside #SBATCH lines, they are usually kept for another cluster.
    severity: Severity = "note" if script.intended else "warning"
    for number, text in script.numbered():
        if text.startswith("#PBS") and "ignore-pbs" not in script.intended and number not in script.here_documents:
            message = "sbatch obeys some #PBS lines, and ignores the others without a warning"
            yield LintFinding("pbs-leftover", severity, message, _translated(text), number)


def _translated(text: str) -> str:
    """Only if all of it can be."""
    letter, value = (
        found.groups() if (found := re.fullmatch(r"#PBS\s+-(\w)\s*([^\s$]+)\s*(?:#.*)?", text)) else ("", "")
    )
    pairs = [(_PBS_OPTIONS.get(letter), value)]
    if letter == "l":
        parts = (part.partition("=") for part in re.split(r",|:(?=[a-z])", value))
        pairs = [(_PBS_RESOURCES.get(key) if amount[:1].isdigit() else None, amount) for key, _, amount in parts]
    if all(name for name, _ in pairs):
        return "#SBATCH " + " ".join(f"--{name}={value}" for name, value in pairs)
    return "replace this line with an #SBATCH line, or remove it"
