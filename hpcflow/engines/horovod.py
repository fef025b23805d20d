"""Horovod over MPI. It has to be compiled, for one TensorFlow and one MPI."""

from hpcflow.bash import quoting
from hpcflow.bash.steps import Steps
from hpcflow.bash.templates import piece
from hpcflow.compat import recipes, tables
from hpcflow.compat.numbers import Number
from hpcflow.compat.recipes import Recipe
from hpcflow.engines.engine import Engine
from hpcflow.findings import HpcflowError
from hpcflow.sites.schema import Mpi, Stack
from hpcflow.tasks.task import Task

_SWITCHES = "WITH_TENSORFLOW WITHOUT_PYTORCH WITHOUT_MXNET WITH_MPI WITHOUT_GLOO"
# setuptools puts these after Python's own flags, which ask for debugging symbols. CMake ignores them.
_WITHOUT_SYMBOLS = 'CPPFLAGS="${CPPFLAGS:-} -g0"'


def obstacle(tensorflow: Number) -> str | None:
    row = tables.horovod_row(tensorflow)
    return None if row["oldest"] else f"Horovod cannot train on TensorFlow {tensorflow}: {row['remark']}"


class Horovod(Engine):
    in_worker = "horovod"
    uses_mpi = True
    module = "horovod.tensorflow"

    def refuse(self, task: Task, tensorflow: Number | None, reason: str, installs: bool) -> None:
        if installs and tensorflow and (message := obstacle(tensorflow)):
            fix = "use --tensorflow 2.15.1" + ("" if task.uses else ", or --engine tf")
            raise HpcflowError("horovod", message, fix)

    def recipe(self, plain: Recipe, stack: Stack, mpi: Mpi, gpus: bool) -> Recipe:
        release, python = recipes.row("tensorflow", plain.tensorflow), recipes.row("python", stack.python)
        changes = {
            "packages": (*plain.packages, recipes.mpi_wheel(mpi)) if mpi.from_wheel else plain.packages,
            "tools": (*python["tools"], *release.get("build_tools", [])),
            "mpi4py": tuple(python["mpi4py"]),
            "mpi4py_from_source": not mpi.from_wheel,
            "horovod": f"horovod=={release.get('horovod')}",
            "horovod_variables": release.get("variables", {}),
            "horovod_patches": tuple(release.get("patches", ())),
            "tf_keras": recipes.tf_keras(plain.tensorflow),  # for every task, so that Horovod is compiled only once
            "nccl_switch": release.get("nccl_switch", "HOROVOD_GPU_OPERATIONS") if gpus else None,
        }
        return plain.model_copy(update=changes)

    def steps(self, recipe: Recipe) -> Steps:
        helpers = {}
        if recipe.nccl_switch:
            values = {"switch": recipe.nccl_switch, "toolkits": recipe.toolkits, "gpu_code": ",".join(recipe.gpu_code)}
            helpers["find_nccl"] = piece("horovod/find_nccl.sh.j2", **values)
        if recipe.with_cmake:
            helpers["mend_source"] = piece("horovod/mend_source.sh")
        helpers |= {name: piece(f"horovod/{name}.sh") for name in recipe.horovod_patches}
        functions = [
            *helpers.values(),
            _function("check_compilers", _checks(recipe)),
            _function("build_mpi4py", _mpi4py(recipe)),
            _function("build_horovod", [*_variables(recipe), *helpers, *_compiling(recipe)]),
            piece("horovod/check.sh"),
        ]
        checking = 'step "checking the result" check_horovod'
        if not (recipe.inherits_packages or recipe.wheelhouse):
            return Steps(functions, ["check_compilers"], ["build_mpi4py", "build_horovod", checking])
        commands = [
            "find_sites_own",
            "[[ -n $own_mpi4py && -n $own_horovod ]] || check_compilers",
            "[[ -n $own_mpi4py ]] || build_mpi4py",
            "[[ -n $own_horovod ]] || build_horovod",
        ]
        return Steps([piece("horovod/sites_own.sh"), *functions], [], [*commands, checking])

    def imports(self, task: Task) -> list[str]:
        trains = task.averages and (task.uses == "horovod" or task.is_shared_out or not task.users_code)
        passes_messages = task.uses == "mpi" or (task.joins and not trains)  # What trains can join through Horovod.
        return [name for name, needed in {"horovod": trains, "mpi4py": passes_messages}.items() if needed]


def _function(name: str, lines: list[str]) -> str:
    return "\n".join([f"{name}() {{", *(f"    {line}" for line in lines), "}"])


def _checks(recipe: Recipe) -> list[str]:
    lines = []
    if recipe.python_from == "module":
        lines += [
            "export CC=gcc CXX=g++ # TensorFlow's compiler, whatever the default modules set",
            'command -v make > /dev/null || fail "Horovod is built with make, and make was not found" '
            '"load a module that has make"',
        ]
    lines += [
        'command -v "${CXX:-c++}" > /dev/null || '
        'fail "Horovod has to be compiled, and there is no C++ compiler (${CXX:-c++})" \\',
        '    "install g++ (apt install g++, or dnf install gcc-c++). On a cluster, load a gcc module. '
        'If your code uses neither Horovod nor MPI, add --engine none"',
    ]
    if recipe.mpi4py_from_source:
        lines.append(
            'command -v mpicxx > /dev/null || fail "Horovod is built on MPI, and there is no mpicxx" '
            '"name the MPI module in the site file"'
        )
    return lines


def _mpi4py(recipe: Recipe) -> list[str]:
    wanted = quoting.words(recipe.mpi4py)
    if not recipe.mpi4py_from_source:
        return [f'kept "installing mpi4py" add {wanted}']
    anew = "--reinstall" if recipe.python_from == "uv" else "--ignore-installed"
    return [
        "# On a Cray, only cc links the library without which MPI aborts on a GPU node.",
        '[[ -z $CRAYPE_VERSION ]] || export MPICC="${MPICC:-cc -shared}"',
        "# What is compiled here belongs to this MPI, so no cache may keep it.",
        f'{_WITHOUT_SYMBOLS} kept "compiling mpi4py" add --no-cache-dir --no-deps {anew} --no-binary mpi4py {wanted}',
    ]


def _variables(recipe: Recipe) -> list[str]:
    lines = ["export " + " ".join(f"HOROVOD_{name}=1" for name in _SWITCHES.split())]
    lines += [
        f'export {name}="${{{name}:+${name} }}"{quoting.word(value)}'
        for name, value in recipe.horovod_variables.items()
    ]
    if recipe.python_from == "module" or recipe.mpi4py_from_source:
        lines += [
            "# Left to itself it runs eight compilers, and a login node kills those who take that much.",
            "export MAKEFLAGS=${MAKEFLAGS:--j2} CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-2}",
        ]
    return lines


def _compiling(recipe: Recipe) -> list[str]:
    clearing = 'rm -rf "$environment"/lib/python*/site-packages/horovod{,-*}'
    lines, options = (
        [f"{clearing} # One that failed its check is compiled again."],
        "--no-cache-dir --no-build-isolation",
    )
    if recipe.with_ninja:
        lines += [
            "# A laptop may have no make. Unless it is quiet, Horovod passes an option that only make knows.",
            "export CMAKE_GENERATOR=Ninja",
        ]
        options += " --config-settings=--global-option=--quiet"
    return [*lines, f'{_WITHOUT_SYMBOLS} step "compiling Horovod" add {options} {recipe.horovod}']
