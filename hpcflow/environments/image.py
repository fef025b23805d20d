"""A container image. In the cache there is only a `python` that starts the image's, so job.txt is the same."""

import contextlib
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from hpcflow.bash import quoting
from hpcflow.bash.templates import piece
from hpcflow.compat.observation import observe_image
from hpcflow.compat.on_machine import check_image, hosts_of
from hpcflow.compat.recipes import UNKNOWN, Recipe, nothing_to_install
from hpcflow.environments.containers import Container
from hpcflow.environments.environment import Contents, Environment, Observed, import_checks
from hpcflow.findings import Finding, InputError
from hpcflow.sites.schema import NodeType, Stack
from hpcflow.worker.format import folders

_NO_APPTAINER = (
    '    fail "there is neither apptainer nor singularity here" "name the module that has it, with --module"'
)
_NO_DOCKER = '    fail "there is no docker here" "install it, or give --image a .sif file for Apptainer"'


class Image(Environment):
    called = "the image"
    python = "python3"
    sealed = True

    def __init__(self, container: Container, listed: tuple[str, Stack] | None = None) -> None:
        """`listed` is its TensorFlow and stack, if the site file has it."""
        self._container, self._listed = container, listed

    def stored(self) -> dict[str, Any]:
        return {"container": self._container}

    def look(self) -> Observed | None:
        """Only into a file that can be run here. Any other would have to be pulled first."""
        container = self._container
        with contextlib.suppress(InputError):
            return observe_image(container.image, container.runtime, container.options) if container.is_file else None
        return None

    def clashes(self, seen: Observed, node: NodeType) -> list[Finding]:
        return [found for found in check_image(seen, hosts_of([node])).findings if found.severity == "error"]

    def tensorflow(self, stated: str | None, seen: str | None) -> str | None:
        return self._listed[0] if self._listed else seen or stated

    def stack(self) -> Stack:
        if self._listed:
            return self._listed[1]
        return Stack.model_construct(build="image", python=UNKNOWN, image=self._container.image)

    def recipe(self, tensorflow: str, wanted: Callable[[], Recipe]) -> Recipe:
        return nothing_to_install(tensorflow, self.stack().python)

    def key(self, recipe: Recipe, modules: tuple[str, ...], site: str, variables: list[str]) -> str:
        # Docker is given the variables by name.
        what = repr((self._container, sorted(variables), folders.BINDS))
        return f"image-{hashlib.sha256(what.encode()).hexdigest()[:10]}"

    def variables(self, arguments: Sequence[str]) -> dict[str, str]:
        paths = [word for word in arguments if re.match("[/~][^:]*$", word)]
        return {"HPCFLOW_BINDS": ":".join(paths)} if paths else {}

    def location(self, key: str) -> list[str]:
        return [f"environment=$HPCFLOW_CACHE_DIR/environments/{key}"]

    def functions(self) -> list[str]:
        return ["step.sh", "once.sh"] if self._pulling() else ["once.sh"]

    def setup(self, contents: Contents) -> list[str]:
        pulling = ["log=$environment.log", self._pulling()] if self._pulling() else []
        return [
            "\n".join(self._checks()),
            piece("image/build.sh.j2", pulling=pulling, python=self._python(contents.variables)),
            import_checks(contents.imports, "the image has no {}, or does not start"),
        ]

    def _checks(self) -> list[str]:
        if self._container.is_file:
            path = quoting.path(self._container.image)
            missing = f'[[ -e {path} ]] || fail "there is no image "{path} "check its path"'
            return ["{ command -v apptainer || command -v singularity; } > /dev/null ||", _NO_APPTAINER, missing]
        return {
            "apptainer": ["apptainer=$(command -v apptainer || command -v singularity) ||", _NO_APPTAINER],
            "docker": ["command -v docker > /dev/null ||", _NO_DOCKER],
            "none": [],
        }[self._container.runtime]

    def _pulling(self) -> str:
        name, step = quoting.word(self._container.image), 'step "pulling the image"'
        commands = {
            "apptainer": f'{step} "$apptainer" pull "$environment/image.sif" {name}',
            "docker": f"docker image inspect {name} &> /dev/null || {step} docker pull {name}",
            "none": "",
        }
        return "" if self._container.is_file else commands[self._container.runtime]

    def _python(self, variables: list[str]) -> str:
        container = self._container
        values = {"options": container.options, "variables": variables}
        if container.runtime == "apptainer":
            image = quoting.path(container.image) if container.is_file else '"${0%/bin/*}/image.sif"'
            return piece("image/apptainer.sh.j2", image=image, binding='--bind "$place"', **values)
        if container.runtime == "docker":
            image = quoting.word(container.image)
            return piece("image/docker.sh.j2", image=image, binding='--volume "$place:$place"', **values)
        return 'exec python3 "$@"'
