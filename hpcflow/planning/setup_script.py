"""Plan -> setup.sh, and the lines that find and enter what it builds."""

from collections.abc import Sequence
from dataclasses import replace

from hpcflow import engines
from hpcflow.bash import quoting
from hpcflow.bash.steps import Steps
from hpcflow.bash.templates import joined, piece
from hpcflow.compat.recipes import UNKNOWN, pins, row
from hpcflow.environments.environment import Contents
from hpcflow.planning import variables as users_variables
from hpcflow.planning.plan import Plan

_WORKER_PACKAGE = "PYTHONPATH=runtime${PYTHONPATH:+:$PYTHONPATH}"


def setup_script(plan: Plan) -> str:
    heading = (
        "#!/bin/bash\n# Builds the workers' environment and stages their data. Does nothing when both are there.\n"
    )
    return heading + joined(
        environment_script(plan, stages=True).rstrip(),
        *_marking(plan),
        _checking_mpi(plan),
        _looking_for_program(plan),
        _looking_for_imports(plan),
        _staging(plan),
    )


def environment_script(plan: Plan, stages: bool = False) -> str:
    """The part of setup.sh that needs no run folder, unless it `stages` the data while it builds."""
    engine, environment = engines.named(plan.engine), plan.environment
    # Where there are requirements, it may be among them.
    imports = (
        {"tensorflow": "install it in that environment"} if plan.task.needs_tensorflow and not plan.packages else {}
    )
    imports |= dict.fromkeys(plan.task.needs_packages if environment.sealed else (), "install it in that environment")
    lacking = [name for name in engine.imports(plan.task) if not any(one.startswith(name) for one in plan.packages)]
    imports |= dict.fromkeys(lacking, "install it in that environment" + _or_without_mpi(plan))
    if "horovod" in lacking and not environment.installs and _needs_patches(plan.recipe.tensorflow):
        imports["horovod"] = "let hpcflow build the environment. On this TensorFlow, Horovod compiles only with patches"
    variables = [*plan.variables, *plan.user_variables]
    steps = _with_staging(engine.steps(plan.recipe), plan) if stages else engine.steps(plan.recipe)
    contents = Contents(plan.recipe, steps, imports, variables, _is_queued(plan))
    functions = ["step.sh", "once.sh"] if plan.packages else environment.functions()
    return joined(
        piece("strict.sh"),
        locating(plan),
        *(piece(f"setup/{name}") for name in functions),
        *environment.setup(contents),
        _extras(plan) if plan.packages else "",
    )


def _is_queued(plan: Plan) -> bool:
    return bool(plan.directives)


def _or_without_mpi(plan: Plan) -> str:
    needs_it = plan.task.uses in ("horovod", "mpi") or plan.variables.get("HPCFLOW_DEVICE") == "HPU"
    return "" if needs_it else ", or use --engine tf"


def _checking_mpi(plan: Plan) -> str:
    modules = engines.named(plan.engine).imports(plan.task)
    if not (plan.container and modules and _is_queued(plan)) or plan.options.get("force"):
        return ""
    arguments, lines = [",".join(modules), _or_without_mpi(plan)], [*exports(_sites_own(plan)), *entering(plan)]
    return piece("image/mpi.sh.j2", launcher=plan.launcher[0], arguments=arguments, entering=lines)


def _sites_own(plan: Plan) -> dict[str, str]:
    return {name: value for name, value in plan.variables.items() if not name.startswith("HPCFLOW_")}


def _needs_patches(tensorflow: str) -> bool:
    return tensorflow != UNKNOWN and "patches" in row("tensorflow", tensorflow)


def _extras(plan: Plan) -> str:
    engine, installs, before, after = engines.named(plan.engine), plan.environment.installs, [], []
    if installs and not plan.frozen:
        before = piece("setup/hold_tensorflow.sh.j2", pins=len(pins(plan.recipe.tensorflow))).splitlines()
        after.append('rm -rf "$folder/tensorflow-$version.dist-info"')
    if installs and not engine.uses_mpi:
        after += [
            '! compgen -G "$folder/mpi4py-*" > /dev/null ||',
            '    fail "one of your requirements needs mpi4py, and this job has no MPI" "add --engine horovod"',
        ]
    if installs or plan.task.needs_tensorflow:
        module = engine.module if installs or engine.imports(plan.task) == ["horovod"] else "tensorflow"
        after += [
            f'! affects_import {module} "$folder" ||',
            f'    step "checking the result" "$extras/bin/python" -c "import {module}"',
        ]
    values = {"packages": plan.packages, "constraints": plan.constraints or [""], "before": before, "after": after}
    return joined(
        piece("setup/pip_by_uv.sh" if installs and plan.recipe.python_from == "uv" else "setup/pip_by_ensurepip.sh"),
        piece("setup/affects_import.sh") if installs or plan.task.needs_tensorflow else "",
        piece("setup/extras.sh.j2", options="--no-deps " if plan.frozen else "", **values),
    ).rstrip()


def _marking(plan: Plan) -> list[str]:
    marks = ['mark "$environment"'] if plan.environment_key else []
    marks += ['mark "$extras"'] if plan.packages else []
    return ["\n".join([piece("setup/mark.sh"), *marks])] if marks else []


def _looking_for_program(plan: Plan) -> list[str]:
    """Only a warning, since a compute node may have what a login node has not."""
    if not plan.task.needs_program or plan.environment.sealed:
        return []
    message = quoting.word(
        f"warning: there is no program {plan.task.needs_program} in the job's environment on this machine"
    )
    fix = "'  fix: check the name, and add the package that has this program to --requirements'"
    found = f"PATH={_path(plan)} command -v {quoting.path(plan.task.needs_program)} > /dev/null"
    return [f"{found} ||", f"    printf '%s\\n' {message} {fix} >&2"]


def _looking_for_imports(plan: Plan) -> list[str]:
    """Only a warning, since the code may change sys.path. Without requirements, the launcher has given one."""
    names = plan.script.further_imports if plan.script else ()
    if not names or plan.environment.sealed or (plan.environment.installs and not plan.packages):
        return []
    asking = "import sys, importlib.util as u; print(*(name for name in sys.argv[1:] if not u.find_spec(name)))"
    message = '"warning: the code imports $lacking, and the job\'s environment has no such module"'
    return [
        f"lacking=$(PATH={_path(plan)} python -c '{asking}' {quoting.words(names)})",
        f"""[[ -z $lacking ]] || printf '%s\\n' {message} '  fix: add its package to your requirements' >&2""",
    ]


def activation(plan: Plan, startup: str, more: Sequence[str] = ()) -> str:
    """Lines that give a shell the job's modules, variables and Python. $runtime is the run's runtime/.

    `startup` is a word for the folder whose sitecustomize puts that, and any `more`, last on Python's path.
    If it came first, it would hide the launcher from the `hpcflow` command.
    """
    last = ":".join(["$runtime", *more])
    paths = f"export HPCFLOW_IMPORT_LAST={last} PYTHONPATH={startup}${{PYTHONPATH#runtime}}"
    if plan.environment.sealed:  # An image sees neither that folder nor the launcher.
        paths = f"PYTHONPATH={last}${{PYTHONPATH#runtime}}"
    return joined(
        [
            """fail() { printf 'error: %s\\n  fix: %s\\n' "$1" "$2" >&2; return 1; }""",
            *exports(_sites_own(plan)),
            *locating(plan),
            *passed_variables(plan),
            *entering(plan),
            *users_variables.expansions(plan.user_variables),
            paths,
            '[[ -x $environment/bin/python ]] || fail "$environment has not been built" "run its setup.sh"',
        ]
    )


def exports(variables: dict[str, str]) -> list[str]:
    assignments = " ".join(f"{name}={quoting.word(value)}" for name, value in variables.items())
    return [f"export {assignments}"] if variables else []


def before_modules(plan: Plan) -> list[str]:
    passes_its_own = plan.user_variables.get("PYTHONPATH", "") is None
    lines = ["unset PYTHONHOME" if passes_its_own or plan.modules else "unset PYTHONHOME PYTHONPATH"]
    if plan.modules and plan.module_init:
        failing = 'fail "there is no module command" "use a login node of the cluster"'
        lines += [
            "# shellcheck source=/dev/null",
            f'type module &> /dev/null || source "{plan.module_init}" || {failing}',
        ]
    if plan.modules and not passes_its_own:
        lines.append(piece("setup/python_path.sh.j2", python=".".join(plan.recipe.python.split(".")[:2])))
    if plan.packages:
        digest = f'$(echo "$1" {quoting.words([*plan.packages, *plan.constraints])} | sha256sum | cut -c 1-10)'
        lines.append(f'requirements_over() {{ echo "$HPCFLOW_CACHE_DIR/environments/extras-{digest}"; }}')
    return lines


def module_load(plan: Plan) -> list[str]:
    line = f'module load {quoting.words(plan.modules)} || fail "a module did not load" "see: module spider"'
    return [line] if plan.modules else []


def cache_location(plan: Plan) -> list[str]:
    """Lines that set $HPCFLOW_CACHE_DIR."""
    lines = [
        f'[[ -n $HPCFLOW_CACHE_DIR || ! -w "{place}" ]] || HPCFLOW_CACHE_DIR="{place}/$(id -un)/hpcflow"'
        for place in plan.cache_places
    ]
    return [*lines, "export HPCFLOW_CACHE_DIR=${HPCFLOW_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/hpcflow}"]


def location(plan: Plan) -> list[str]:
    extras = ['extras=$(requirements_over "$environment") # where --requirements is installed'] if plan.packages else []
    return [*plan.environment.location(plan.environment_key), *extras]


def passed_variables(plan: Plan) -> list[str]:
    return [f'[[ -v {name} ]] || fail "{name} is not set" "export it before you submit"' for name in plan.passed_on]


def _path(plan: Plan) -> str:
    return "$extras/bin:$environment/bin:$PATH" if plan.packages else "$environment/bin:$PATH"


def entering(plan: Plan) -> list[str]:
    given = [users_variables.export(name, value) for name, value in plan.user_variables.items() if value is not None]
    return [*([f"export {' '.join(given)}"] if given else []), f"export PATH={_path(plan)} {_WORKER_PACKAGE}"]


def locating(plan: Plan) -> list[str]:
    """Lines that load the modules, and set $environment."""
    checking = [piece("setup/modules.sh.j2", modules=plan.modules)] if plan.modules else []
    modules = [*before_modules(plan), *module_load(plan), *checking]
    return [*modules, *cache_location(plan), *plan.environment.preparation(), *location(plan)]


def _staging(plan: Plan) -> list[str]:
    if not plan.task.staging(plan.arguments):
        return []
    return ["was_staged || (stage_data)"] if plan.environment.installs else _staging_commands(plan)


def _staging_commands(plan: Plan, start: str = "") -> list[str]:
    words = quoting.words(plan.task.staging(plan.arguments))
    command = f'{_WORKER_PACKAGE} {start}"$environment/bin/python" {words}'
    return ['cd "$(dirname "$0")"', *exports(plan.environment.variables(plan.arguments)), command]


def _with_staging(steps: Steps, plan: Plan) -> Steps:
    """Staging needs only NumPy. A path that it would not find is refused before anything is downloaded."""
    if not plan.task.staging(plan.arguments):
        return steps
    function = "\n".join(["stage_data() {", *(f"    {line}" for line in _staging_commands(plan, "exec ")), "}"])
    fix = "'check the path. It must exist on the machine that runs the job'"
    checks = [
        f"[[ -e {quoting.path(path)} ]] || fail {quoting.word(f'{path} does not exist')} {fix}"
        for path in plan.task.staged_paths(plan.arguments)
    ]
    return replace(
        steps,
        functions=[*steps.functions, piece("setup/meanwhile.sh"), function],
        checks=[*checks, *steps.checks],
        meanwhile=["stage_meanwhile"],
        last=["wait_for_data"],
    )
