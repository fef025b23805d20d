"""Whether a script gets Keras 2 on a TensorFlow that brings Keras 3, and what the Plan says of it."""

from dataclasses import dataclass, field

from hpcflow.compat import recipes
from hpcflow.environments.environment import Environment
from hpcflow.findings import Finding, note, warning
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Request
from hpcflow.planning.stacks import Choice
from hpcflow.worker.format.keras_switch import ON, SWITCH, WANTED

_ON_KERAS_3 = {
    "horovod": "Horovod's optimizer averages no gradients",
    "tf": "`fit` fails under a strategy of several workers",
}


@dataclass(frozen=True)
class Keras:
    requirement: str | None = None  # for the Recipe
    variables: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def choose(request: Request, choice: Choice, environment: Environment, workers: int) -> Keras:
    task, users = request.task, {name: value for name, equals, value in _variables(request) if equals}
    requirement = recipes.tf_keras(choice.tensorflow) if choice.known else None
    if not task.needs_keras_2 or (choice.known and not requirement):
        return Keras()
    fault = _ON_KERAS_3[str(task.uses)]
    if kept := _keeps_keras_3(request, users.get(SWITCH)):
        if not requirement:  # Nothing is known of its Keras.
            return Keras()
        reason, fix = kept
        warns = workers > 1 or SWITCH in users
        found = warning("tensorflow", f"{task.name} gets Keras 3 ({reason}), on which {fault}", fix)
        return Keras(reasons={"keras": f"Keras 3: {reason}"}, findings=[found] if warns else [])

    variables, reasons = {WANTED: "1"}, {"keras": f"Keras 2: on Keras 3, {fault}"}
    if not requirement:  # The worker sees which Keras there is.
        message = f"from TensorFlow 2.16 on, {environment.called} needs tf-keras, since on Keras 3 {fault}"
        return Keras(None, variables, reasons, [note("tensorflow", message)] if workers > 1 else [])
    brings = f"TensorFlow {choice.tensorflow} ({choice.reason}) comes with Keras 3, on which {fault}"
    if environment.installs or _has_tf_keras(request):
        if not any(name == SWITCH for name, _, _ in _variables(request)):
            variables[SWITCH] = "1"
        message = f"{brings}. So {task.name} gets Keras 2, as `tf.keras` and as `keras`: {requirement} with {SWITCH}=1"
        return Keras(requirement, variables, reasons, [note("tensorflow", message)])
    fix = f"in {environment.called}: pip install --no-deps '{requirement}'. The job then uses it"
    if request.conda_file:
        fix = f"add {requirement} to its pip: section"
    if request.installed is None:
        found = note("tensorflow", f"{brings}, so {environment.called} needs tf-keras", fix)
    else:
        found = warning("tensorflow", f"{brings}, and {environment.called} has no tf-keras", fix)
    return Keras(None, variables, reasons, [found] if workers > 1 else [])


def began_on_keras_3(plan: Plan) -> bool:
    """Its checkpoints are then Keras 3's, which Keras 2 cannot read."""
    return plan.task.needs_keras_2 and WANTED not in plan.variables


def _variables(request: Request) -> list[tuple[str, str, str]]:
    return [one.partition("=") for one in request.env]


def _keeps_keras_3(request: Request, switch: str | None) -> tuple[str, str] | None:
    """Why, and how to have Keras 2 instead."""
    if switch is not None:
        return None if switch in ON else (f"you set {SWITCH}={switch}", f"leave out --env {SWITCH}")
    if request.script and request.script.needs_keras_3:
        return "its code is written for Keras 3", f"if it also runs on Keras 2, add --env {SWITCH}=1"
    if request.began_on_keras_3:
        return "the run began on Keras 3", "start a new run, which gets Keras 2"
    return None


def _has_tf_keras(request: Request) -> bool:
    names = [*(request.installed or {}), *request.packages]
    return any(name.lower().replace("_", "-").startswith("tf-keras") for name in names)
