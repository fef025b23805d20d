"""Rules on what the script does with what it asks for."""

import os
import re
from collections.abc import Iterator

from tree_sitter import Node

from hpcflow.linter import LintFinding
from hpcflow.linter.batch_script import Command, Script, Severity, line_of, text_of

Findings = Iterator[LintFinding]
_LAUNCHER = re.compile(
    r"srun|mpirun|mpiexec(\..+)?|mpirun_rsh|orterun|horovodrun|ibrun|aprun|jsrun|charmrun|deepspeed|ssh|pdsh|clush"
    r"|parallel|parallel-command-processor|pbsdsh|launcher|paramrun|dask-\w+|sbatch"
)
_FORKS = re.compile(r"torchrun|torch\.distributed\..+|accelerate|ray|xargs|make|wait")  # Enough for one node.
_PROGRAM = re.compile(
    r"i?python[\d.]*|Rscript|julia|java|apptainer|singularity|shifter|torchrun|\S*\.py|\./\S+(?<!\.sh)"
)
_CHORE = re.compile(r"hostname|nvidia-smi|mkdir|cp|rsync|tar|echo|date|env|rm|true")
_GPU_WORDS = re.compile(
    r"(?i)^nvidia-smi|--nv\b|--device[= ](?:gpu|cuda)\S*"
    r"|--(?:use[-_]|num[-_]|n)?(?:gpus?|cuda)\b(?![= ](?:0|-1|false)\b)"
)
_ONLY_MENTIONS = ("echo", "printf", "which", "type", "command", "module", "ml", "man")
_SLURMS_FOR_PBS = {
    "PBS_O_WORKDIR": "$SLURM_SUBMIT_DIR",
    "PBS_JOBID": "$SLURM_JOB_ID",
    "PBS_JOBNAME": "$SLURM_JOB_NAME",
    "PBS_ARRAYID": "$SLURM_ARRAY_TASK_ID",
    "PBS_ARRAY_INDEX": "$SLURM_ARRAY_TASK_ID",
    "PBS_NP": "$SLURM_NTASKS",
    "PBS_NUM_NODES": "$SLURM_JOB_NUM_NODES",
    "PBS_NUM_PPN": "$SLURM_NTASKS_PER_NODE",
    "PBS_QUEUE": "$SLURM_JOB_PARTITION",
    "PBS_O_HOST": "$SLURM_SUBMIT_HOST",
    "PBS_O_HOME": "$HOME",
    "PBS_NODEFILE": "<(srun hostname | sort)",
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


def _names(command: Command) -> list[str]:
    return (
        [] if command.words[:1] and command.words[0] in _ONLY_MENTIONS else list(map(os.path.basename, command.words))
    )


def _has(command: Command, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, _names(command)))


def launcher(script: Script) -> Findings:
    nodes = script.count("nodes")
    tasks = script.count("ntasks") or (script.count("ntasks-per-node", "tasks-per-node") or 1) * (nodes or 1)
    if max(nodes or 1, tasks) == 1 or any(
        _LAUNCHER.search(value) for _, value in script.assignments if " " in value or _LAUNCHER.fullmatch(value)
    ):
        return
    launched = [one for one in script.commands if _has(one, _LAUNCHER) or (_has(one, _FORKS) and (nodes or 1) == 1)]
    if any(not _has(one, _CHORE) or _has(one, _PROGRAM) for one in launched):
        return
    programs = [one for one in script.commands if _names(one) and any(map(_PROGRAM.fullmatch, one.words + _names(one)))]
    programs = [one for one in programs if one.words[0] not in ("cp", "cat", "cd", "source", ".", "chmod", "rsync")]
    unseen = any(re.fullmatch(r"(ba)?sh|\$.*|.*\.sh", one.words[0]) for one in script.commands if one.words)
    if not programs and (unseen or not script.commands):  # It may all happen in another script.
        return
    line = max(programs or script.commands, key=lambda one: (any(w.endswith(".py") for w in one.words), one.line)).line
    fix = re.sub(r"^(\s*(?:time\s+|\w+=\S*\s+)*)", r"\1srun ", script.lines[line - 1], count=1)
    severity: Severity = "warning"
    if nodes and nodes > 1:
        message = f"the job pays for {nodes} nodes and uses one: without srun or mpirun, this runs once, on the first"
        message += "; ask for one node, or start a distributed program with a launcher"
    else:
        message = f"the job asks for {tasks} tasks, but without srun or mpirun this runs once"
        message += "; for threads, use --cpus-per-task"
        # On one node, tasks are a common way to ask for cores.
        severity = "note" if nodes == 1 and tasks != gpus_per_node(script) else "warning"
    yield LintFinding("no-launcher", severity, message, fix, line)


def gpus_per_node(script: Script) -> int:
    """0 if it asks for none."""

    def count(value: str | None) -> int:
        return (
            sum(int(n[1]) if (n := re.search(r"(?:^|:)([0-9]{1,9})$", part)) else 1 for part in value.split(","))
            if value
            else 0
        )

    nodes = script.count("nodes")
    cards = ",".join(part for part in (script.value("gres") or "").split(",") if re.match(r"(gres[:/])?gpu\b", part))
    tasks = script.count("ntasks-per-node", "tasks-per-node") or 1
    spread = -(-count(script.value("gpus")) // nodes) if nodes else min(1, count(script.value("gpus")))
    per_task = count(script.value("gpus-per-task")) * tasks
    return count(cards) or count(script.value("gpus-per-node", "gpus-per-socket")) or spread or per_task


def gpus_requested(script: Script) -> Findings:
    asks = r"#PBS.*gpus=|\s*#SBATCH[^#]*(?:gres\W+(?:gpu|mps|shard)|\s--?gpus?[=\s-])"
    mistyped = any(re.match(asks, text) and not re.search(r"[=: ]0\s*$", text) for text in script.lines)
    on_purpose = any(name == "CUDA_VISIBLE_DEVICES" and value in ("", "-1") for name, value in script.assignments)
    # A job that has its nodes to itself gets their GPUs too.
    if gpus_per_node(script) or mistyped or on_purpose or script.value("exclusive") is not None:
        return
    if not re.search(rb"(?i)SBATCH|#PBS", script.raw):  # It is no job, or gets all its options on the command line.
        return
    if sign := next(_signs_of_gpus(script), None):
        line = script.header[-1][0] if script.header else 1
        message = f"{sign}, but it asks for no GPU, so it will see none; add this line"
        yield LintFinding("no-gpu-requested", "warning", message, "#SBATCH --gpus-per-node=1", line)


def _signs_of_gpus(script: Script) -> Iterator[str]:
    compiles = any({"nvcc", "make", "cmake"} & set(_names(one)) or "install" in one.words for one in script.commands)
    runs_a_program = any(_has(one, _PROGRAM) and "install" not in one.words for one in script.commands)
    if re.search(r"(?i)(?<!no)(?<!non-)(?<!no-)gpu", script.value("partition") or "") and (
        runs_a_program or not compiles
    ):
        yield f"it names the partition {script.value('partition')}"
    for name in {"mem-per-gpu", "cpus-per-gpu", "ntasks-per-gpu"} & set(script.intended):
        yield f"it has --{name}"
    for command in script.commands:
        text = " ".join(command.words)
        used = _GPU_WORDS.search(text)
        if used and _names(command):
            yield f"line {command.line} has {used[0]}"
    for line, name in loaded_modules(script):
        if re.match(r"(?i)cuda|cudnn|nccl|tensorflow-gpu", name) and (runs_a_program or not compiles):
            yield f"line {line} loads {name}"
    if any(name == "CUDA_VISIBLE_DEVICES" for name, _ in script.assignments):
        yield "it sets CUDA_VISIBLE_DEVICES"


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


_SUBCOMMANDS = "load|add|unload|rm|swap|switch|purge|reset|restore|list|av|avail|spider|show|use|unuse|save|is-loaded"


def pbs(script: Script) -> Findings:
    assigned = {name for name, _ in script.assignments}
    used = [(node, text_of(node)) for node in script.nodes if node.type == "variable_name"]
    used = [(node, name) for node, name in used if name.startswith("PBS_") and name not in assigned]
    tested = {name for node, name in used if _is_guarded(node)}
    for line, name in dict.fromkeys((line_of(node), name) for node, name in used if name not in tested):
        text, replacement = script.lines[line - 1], _SLURMS_FOR_PBS.get(name, "")
        variable = rf"\$(?:\{{{name}\}}|{name}\b)"
        if name == "PBS_NODEFILE":  # mpirun learns the nodes from Slurm.
            text = re.sub(rf'\s+--?(?:hostfile|machinefile|f)[= ]\s*"?{variable}"?', "", text)
            variable = f'"?{variable}"?'
        fix = re.sub(variable, replacement, text) if replacement else f"# {text}"
        message = f"${name} is PBS's, not Slurm's, and is empty unless the site imitates PBS"
        message += ", so `cd` goes to your home" * bool(re.match(r"\s*cd\b", text))
        yield LintFinding("pbs-leftover", "warning", message, fix, line)
    for command in (one for one in script.commands if one.words[:1] and one.words[0] in _PBS_COMMANDS):
        name = command.words[0]
        fix = script.lines[command.line - 1].replace(name, _PBS_COMMANDS[name], 1)
        yield LintFinding("pbs-leftover", "warning", f"{name} is PBS's; Slurm's takes other options", fix, command.line)
    for number, text in script.numbered():
        if text.startswith("#PBS") and "ignore-pbs" not in script.intended and number not in script.here_documents:
            message = "sbatch obeys some #PBS lines and drops others without a word"
            yield LintFinding("pbs-leftover", "warning", message, _translated(text), number)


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


def _translated(text: str) -> str:
    plain = [(_PBS_OPTIONS[k], value) for k, value in re.findall(r"\s-(\w)\s+(\S+)", text) if k in _PBS_OPTIONS]
    resources = [
        (_PBS_RESOURCES[k], value)
        for k, value in re.findall(r"(\w+)=(\d[\d:]*\d|\d)", text)
        if k in _PBS_RESOURCES and k != "mem"
    ]
    resources += [("mem", size) for size in re.findall(r"\bmem=(\w+)", text)]
    words = [f"--{name}={value}" for name, value in plain + resources]
    return f"#SBATCH {' '.join(words)}" if words else f"#{text}"
