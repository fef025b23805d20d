"""An environment that hpcflow builds in its cache, and shares between runs."""

from collections.abc import Callable
from typing import Any

from hpcflow.bash import quoting
from hpcflow.bash.templates import piece
from hpcflow.compat.numbers import Number
from hpcflow.compat.recipes import Recipe, uv_install
from hpcflow.environments.environment import Contents, Environment

# uv downloads the packages of one step side by side. An older Python's TensorFlow may refuse the tools' setuptools.
_FIRST_PYTHON_FOR_ONE_STEP = Number("3.8")


class Built(Environment):
    called = "the environment"
    installs = True

    def stored(self) -> dict[str, Any]:
        return {}

    def recipe(self, tensorflow: str, wanted: Callable[[], Recipe]) -> Recipe:
        return wanted()

    def key(self, recipe: Recipe, modules: tuple[str, ...], site: str, variables: list[str]) -> str:
        return recipe.key(modules, site)

    def location(self, key: str) -> list[str]:
        return [f"environment=${{HPCFLOW_ENVIRONMENT:-$HPCFLOW_CACHE_DIR/environments/{key}}}"]

    def functions(self) -> list[str]:
        return ["step.sh", "once.sh"]

    def setup(self, contents: Contents) -> list[str]:
        recipe, engine = contents.recipe, contents.steps
        steps = _installing(recipe)
        if recipe.python_from == "uv":
            installer = piece("setup/with_uv.sh.j2", python=recipe.python, install=uv_install(recipe.python))
            checks = ["check_installer", *engine.checks]
        else:
            inheriting = piece("setup/inherit.sh").splitlines() if recipe.inherits_packages else []
            installer = piece("setup/with_module.sh.j2", pip=recipe.pip, inheriting=inheriting)
            checks, steps = engine.checks, [*steps, "use_driver_stub"]
        importing = 'step "importing TensorFlow" python -c "${noting_imports}import tensorflow"'
        steps += [*engine.meanwhile, importing, *engine.commands]
        values = {"checks": checks, "steps": steps, "last": engine.last}
        return [
            installer,
            piece("setup/room.sh.j2", gigabytes=recipe.gigabytes),
            piece("setup/note_imports.sh"),
            *engine.functions,
            piece("setup/built.sh.j2", python=recipe.python, tensorflow=recipe.tensorflow, **values),
        ]


def _installing(recipe: Recipe) -> list[str]:
    lists = {
        "packages" if recipe.inherits_packages else f"TensorFlow {recipe.tensorflow}": recipe.packages,
        "build tools": (*recipe.tools, "ninja") if recipe.with_ninja else recipe.tools,
    }
    add = "add --no-index" if recipe.wheelhouse else "add"
    if recipe.wheelhouse:  # Its CMake is a module, and the wheel of that name is empty.
        lists["build tools"] = tuple(name for name in recipe.tools if not name.startswith("cmake"))
    elif recipe.python_from == "uv" and Number(recipe.python) >= _FIRST_PYTHON_FOR_ONE_STEP:
        lists = {" and ".join(lists): tuple(name for names in lists.values() for name in names)}
    if recipe.tf_keras:  # It asks for `tensorflow`, which would be installed over tensorflow-cpu.
        lists["Keras 2"] = ("--no-deps", recipe.tf_keras)
    return [f'kept "installing {what}" {add} {quoting.words(names)}' for what, names in lists.items() if names]
