"""Rules on whether the tasks that a script asks for are started: by no launcher, or by one inside another."""

import itertools
import re
from dataclasses import dataclass, replace

from hpcflow.linter import Findings, LintFinding, programs
from hpcflow.linter.batch_script import Command, Script, Severity

_SIZES = ("nodes", "ntasks", "ntasks-per-node", "tasks-per-node", "cpus-per-task")
# Words of a script whose program may well reach the other nodes by itself.
_MAY_SPREAD = re.compile(
    r"(?i)(?<![a-z])(srun|ray|dask|spark|parsl|pods|ips|ase|aiida|fireworks|ipy\w*|jupyter|cluster\w*manager|coarray|mpi\w*"
    r"|launch\w*|submit(it)?|sched\w*|driver|workflow|pipeline|deephyper|scoop|future|snow|para(llel)?|distributed)"
    r"(?![a-z])|(host|machine|node)[-_]?(file|list|names)|SLURM_(NNODES|JOB_NUM_NODES|NTASKS|NPROCS)|slurm"
)
_SHELL = re.compile(r"(ba|z|t?c)?sh|.*\.(ba|c)?sh")
_MPI_MODULE = re.compile(r"(?i)mpi|mvapich|horovod")
_LEARNS = re.compile(r"(?i)train|fine-?tun|fit|tensorflow|torch|keras|epoch")
_ENTERS = re.compile(r"apptainer|singularity|shifter|conda|mamba|micromamba|uv|poetry|pipenv")
_OUTER = ("srun", "mpirun", "mpiexec")
_BETWEEN = re.compile(rf"(ba)?sh|python[\d.]*|{_ENTERS.pattern}")  # The outer launcher's options end at these.
_ONE_FOR_THE_JOB = re.compile(r"mpirun|mpiexec(\.hydra)?|orterun|horovodrun|deepspeed|srun")
_ONE_FOR_A_NODE = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate(-launch|\.commands\.launch)?")


@dataclass(frozen=True)
class _Shape:
    nodes: int | None  # None where Slurm is left to choose
    tasks: int
    cpus_per_task: int


def _shape(script: Script) -> _Shape | None:
    """None where a directive is not read, or not known."""
    given = [name for name in _SIZES if name in script.intended]
    known = (
        name in script.obeyed and re.fullmatch(r"0*[1-9][0-9]*(-[0-9]+)?", script.value(name) or "") for name in given
    )
    if script.heterogeneous or not all(known):
        return None
    nodes, tasks = script.count("nodes"), script.count("ntasks")
    per_node = script.count("ntasks-per-node", "tasks-per-node")
    if per_node and not nodes:
        nodes = -(-(tasks or 1) // per_node)
    tasks = tasks or (per_node or 1) * (nodes or 1)
    return _Shape(nodes and min(nodes, tasks), tasks, script.count("cpus-per-task") or 1)


def missing(script: Script) -> Findings:
    shape, work = _shape(script), programs.work(script)
    if not shape or shape.tasks == 1 or not work or _is_launched(script, work, shape):
        return
    plain = [(command, words) for command, words in work if _is_plain(words)]
    if not plain and any(_SHELL.fullmatch(programs.name(words[0])) or "$" in words[0] for _, words in work):
        return  # It may all happen in another script.
    command, words = max(plain or work, key=lambda one: (bool(_LEARNS.search(" ".join(one[1]))), one[0].line))
    sure = len(plain) == len(work) and not _may_spread(script, work, shape)
    severity: Severity = "warning" if sure and shape.nodes != 1 else "note"
    unless = "" if sure else ", unless the program starts processes on other nodes itself"
    waste = f"the job pays for {shape.nodes} nodes and uses one: line {command.line} runs only on the first node"
    if (shape.nodes or 1) == 1:
        message = f"the job asks for {shape.tasks} tasks, but line {command.line} runs once"
        if shape.nodes is None and script.count("gpus") != 1:  # One GPU in all keeps a job to one node.
            message += f", and cannot use the cores that Slurm puts on other nodes{unless}"
        yield _as_cores(script, severity, f"{message}. To give one program several cores, use --cpus-per-task", shape)
    elif programs.has(words, _ONE_FOR_A_NODE) and _option(words, "--nnodes", "--num_machines") not in (None, "1"):
        severity = "warning" if len(plain) == len(work) and "accelerate" not in " ".join(words) else "note"
        options = _one_task_on_each_node(script, shape) + " " if shape.tasks != shape.nodes else ""
        fix = _under(script, command, f"srun {options}")
        yield LintFinding("no-launcher", severity, f"{waste}, and waits there for the other nodes", fix, command.line)
    elif _is_one_of_several(script, words, shape):
        message = f"{waste}{unless}. If the program is written for several tasks, srun starts all {shape.tasks} of them"
        yield LintFinding("no-launcher", severity, message, _under(script, command, "srun "), command.line)
    else:
        message = (
            f"{waste}{unless}. Ask for one node. Or, if the program is written for several nodes, start it with srun"
        )
        yield _on_one_node(script, severity, message, shape)


def _is_launched(script: Script, work: list[tuple[Command, list[str]]], shape: _Shape) -> bool:
    if any(programs.has(words, programs.LAUNCHER) for _, words in work):
        return True
    if any(programs.has(value.split(), programs.LAUNCHER) for _, value in script.assignments):
        return True
    quoted = (text for number, text in script.numbered() if number in script.here_documents)
    if any(re.search(r"\b(srun|mpirun|mpiexec)\b", text) for text in quoted):
        return True
    return (shape.nodes or 1) == 1 and any(programs.has(one.words, programs.FORKER) for one in script.commands)


def _is_plain(words: list[str]) -> bool:
    """An interpreter, perhaps in a container, or a program of the user's own that is no shell script."""
    if _SHELL.fullmatch(programs.name(words[0])):
        return False
    if _ENTERS.fullmatch(programs.name(words[0])):
        return programs.has(words, programs.INTERPRETER)
    own = re.fullmatch(r"(?i)\./(?!.*(script|job|run|start|batch))[^$]+", words[0])
    return bool(own or programs.has(words[:1], programs.INTERPRETER) or programs.has(words[:1], _ONE_FOR_A_NODE))


def _may_spread(script: Script, work: list[tuple[Command, list[str]]], shape: _Shape) -> bool:
    """Whether anything hints that the program calls srun or ssh itself, as workflow managers and drivers do."""
    said = [
        re.sub(r"\S*/|\$\{?SLURM_(ARRAY|JOB_?ID|JOB_NAME|CPUS|TMPDIR)\w*", "", " ".join(words)) for _, words in work
    ]
    modules = [name for _, name in programs.loaded_modules(script)]
    if any(map(_MAY_SPREAD.search, said + [name for name, _ in script.assignments])):
        return True
    if (shape.nodes or 1) > 8 or (shape.nodes is None and shape.tasks > 64):  # Nobody asks for that many by mistake.
        return True
    if script.gpus_per_node or any(map(_LEARNS.search, said)):
        return False
    return any(_MPI_MODULE.search(name) or _MAY_SPREAD.search(name) for name in modules) or any(
        programs.name(words[0]) in ("julia", "matlab") for _, words in work
    )


def _is_one_of_several(script: Script, words: list[str], shape: _Shape) -> bool:
    """Whether the program is evidently written to be started many times. For any other, srun would repeat the work."""
    if programs.has(words, _ONE_FOR_A_NODE) or not programs.has(words, programs.INTERPRETER):
        return False
    one_to_a_gpu = script.gpus_per_node > 1 and shape.tasks == (shape.nodes or 1) * script.gpus_per_node
    return one_to_a_gpu or bool(re.search(r"(?i)horovod|hvd|mpi4py", " ".join(words)))


def _on_one_node(script: Script, severity: Severity, message: str, shape: _Shape) -> LintFinding:
    """The fix keeps what the first node has."""
    directive = script.obeyed.get("nodes") or script.obeyed["ntasks"]
    fix = script.with_words(directive, "--nodes=1")
    if "ntasks" in script.obeyed:
        fix = f"ask for --nodes=1 and --ntasks={-(-shape.tasks // (shape.nodes or 1))} instead of the current numbers"
    return LintFinding("no-launcher", severity, message, fix, directive.line)


def _as_cores(script: Script, severity: Severity, message: str, shape: _Shape) -> LintFinding:
    """The fix keeps the number of cores."""
    directive, *others = (script.obeyed[name] for name in (*_SIZES[1:], "gpus-per-task") if name in script.obeyed)
    cores = f"--cpus-per-task={shape.tasks * shape.cpus_per_task}"
    fix = script.with_words(directive, f"--{directive.name}=1 {cores}")
    if others:
        fix = f"ask for one task with {cores}{_gpus_of(script, shape.tasks)} instead of the current numbers"
    return LintFinding("no-launcher", severity, message, fix, directive.line)


def _gpus_of(script: Script, tasks: int) -> str:
    each = script.count("gpus-per-task")
    return f" --gpus-per-task={tasks * each}" if each else ""


def _one_task_on_each_node(script: Script, shape: _Shape) -> str:
    """It takes over the cores and GPUs of those that it replaces. srun ignores --ntasks-per-node without --ntasks."""
    each = shape.tasks // (shape.nodes or 1)
    cores = "" if "cpus-per-gpu" in script.obeyed else f" --cpus-per-task={each * shape.cpus_per_task}"
    return f"--ntasks={shape.nodes} --ntasks-per-node=1{cores}{_gpus_of(script, each)}"


def doubled(script: Script) -> Findings:
    shape = _shape(script)
    if not shape or script.nodes[0].has_error:  # tree-sitter may then have run several commands together.
        return
    for command, words in programs.work(script):
        outer = programs.name(words[0])
        at = next((at for at in range(1, len(words)) if _is_inner(words, at)), None) if outer in _OUTER else None
        own = list(itertools.takewhile(lambda word: not _BETWEEN.fullmatch(programs.name(word)), words[:at]))
        if not (at and (step := _step(own, shape)) and step.tasks > 1):
            continue
        inner = programs.name(words[at])
        if _ONE_FOR_THE_JOB.fullmatch(inner) and not {"--no_ssh", "--no-ssh"} & set(words):
            message = f"{outer} starts {step.tasks} copies of {inner}, and each copy starts all the workers again"
            fix = _without_outer(script, command, words[at]) or f"start {inner} once, without {outer} before it"
            yield LintFinding("double-launch", "warning", message, fix, command.line)
        elif placed := _with_several_on_a_node(words[at:], step):
            message = f"{outer} starts {inner} several times on a node, and each copy starts all that node's workers"
            fix = _once_on_each_node(script, command, own, placed)
            yield LintFinding("double-launch", "warning", message, fix, command.line)


def _is_inner(words: list[str], at: int) -> bool:
    name = programs.name(words[at])
    if any(re.search(r"[;|&]|^(if|echo|which|python[\d.]*)$|\.(py|sh)$", programs.name(word)) for word in words[1:at]):
        # An argument of another program, or part of a script that may choose one rank.
        return words[at - 1] == "-m" and bool(_ONE_FOR_A_NODE.fullmatch(name))
    if name == "accelerate":
        return words[at + 1 : at + 2] == ["launch"]
    is_a_value = words[at - 1] in ("-J", "--job-name", "-n", "--name", "--launcher") or "=" in words[at]
    return not is_a_value and bool(_ONE_FOR_A_NODE.fullmatch(name) or _ONE_FOR_THE_JOB.fullmatch(name))


def _option(words: list[str], *names: str) -> str | None:
    """The value of the first of these options, however it is attached or spelt."""
    for name in names:
        form = re.sub(r"(?<=\w)[-_]", "[-_]", name) + ("[= ]" if len(name) > 2 else r"(?: |(?=[0-9$]))")
        if found := re.search(rf"(?:^| ){form}(\S+)", " ".join(words)):
            return found[1]
    return None


def _step(outer: list[str], job: _Shape) -> _Shape | None:
    """What srun or mpirun starts with these options, or None where that cannot be told."""
    for names, number in (("NTASKS|NPROCS", job.tasks), ("NNODES|JOB_NUM_NODES", job.nodes)):
        outer = [re.sub(rf"\$\{{?SLURM_({names})\}}?$", str(number), word) for word in outer]
    if re.search(r"(?<! -[cJoe]) \$| --(map-by|multi-prog|het-group)| -(pernode|H|host)\b", " ".join(outer)):
        return None
    is_srun = programs.name(outer[0]) == "srun"
    nodes = _option(outer, "--nodes", "-N") if is_srun else None
    tasks = _option(outer, "--ntasks", "-np", "-n")
    per_node = _option(outer, "--ntasks-per-node", "--tasks-per-node", "-npernode", "--npernode", "-ppn")
    per_node = per_node or (None if is_srun else _option(outer, "-N"))
    given = [value for value in (nodes, tasks, per_node) if value]
    if not all(re.fullmatch("[1-9][0-9]{0,8}", value) for value in given):
        return None
    count = int(nodes) if nodes else job.nodes
    if count != job.nodes and not (tasks or per_node):
        return None
    total = int(tasks) if tasks else int(per_node) * (count or 1) if per_node else job.tasks
    return _Shape(count and min(count, total), total, job.cpus_per_task)


def _with_several_on_a_node(inner: list[str], step: _Shape) -> _Shape | None:
    """None if the launcher is told that each task is a machine of its own, or starts only one worker."""
    default = "1" if "torch" in programs.name(inner[0]) else ""  # accelerate has its own in a file.
    machines = _option(inner, "--nnodes", "--num_machines") or default
    workers = _option(inner, "--nproc_per_node", "--num_processes") or default
    nodes = step.nodes or (int(machines) if re.fullmatch("[0-9]{1,9}", machines) else None)
    if machines == str(step.tasks) or re.search("NTASKS|NPROCS", machines) or workers == "1":
        return None
    return replace(step, nodes=nodes) if nodes and step.tasks > nodes else None


def _once_on_each_node(script: Script, command: Command, outer: list[str], step: _Shape) -> str:
    options = _one_task_on_each_node(script, step)
    if programs.name(outer[0]) != "srun":
        return f"make {programs.name(outer[0])} start one process on each node"
    if "srun" not in command.words or any(
        re.match(r"--(n?tasks|cpus-per|gpus-per-task)|-[nc]", word) for word in outer
    ):
        return f"give srun {options} instead of the current numbers"
    return re.sub(r"\bsrun\b", f"srun {options}", script.lines[command.line - 1], count=1)


def _without_outer(script: Script, command: Command, inner: str) -> str | None:
    """Only where nothing but the outer launcher's name is lost."""
    bare = re.compile(rf"\b(srun|mpirun|mpiexec)\s+(?={re.escape(inner)})")
    text = script.lines[command.line - 1]
    return bare.sub("", text, count=1) if bare.search(text) else None


def _under(script: Script, command: Command, launcher: str) -> str:
    start = re.compile(r"(?:time\s+|exec\s+|\w+=\S*\s+)*")
    line, column = script.lines[command.line - 1].encode(), command.node.start_point[1]
    before, rest = line[:column].decode(), line[column:].decode()
    return before + start.sub(lambda found: found[0] + launcher, rest, count=1)
