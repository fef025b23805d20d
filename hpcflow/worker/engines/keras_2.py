"""Gives Keras 2 to a script whose plan asks for it. Only here is it known for sure what the environment holds."""

import os
import sys
from pathlib import Path
from typing import Dict

from hpcflow.worker.format.keras_switch import ON, SWITCH, WANTED
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.probe import packages
from hpcflow.worker.supervision import placement, variables

_AS_KERAS = Path(__file__).with_name("keras_2_as_keras")


def variables_for_script() -> Dict[str, str]:
    if not os.environ.get(WANTED) or os.environ.get(SWITCH, "1") not in ON:
        return {}
    installed = packages.installed()
    has_tf_keras = any(name.startswith("tf-keras") for name in installed)
    if installed.get("keras", "2.").startswith(("1.", "2.")):
        # A sandbox may run an older TensorFlow than was planned, and 2.15 heeds the switch too.
        return {SWITCH: "0"} if SWITCH in os.environ and not has_tf_keras else {}
    if has_tf_keras:
        path = {**os.environ, **variables.expanded(dict(os.environ))}.get("PYTHONPATH", "").split(os.pathsep)
        return {SWITCH: "1", "PYTHONPATH": os.pathsep.join([path[0], os.path.abspath(_AS_KERAS), *path[1:]])}
    message = f"this script needs Keras 2 to train on several workers, and {sys.prefix} has only Keras 3"
    fix = "install the tf-keras of its TensorFlow's release there, with pip install --no-deps"
    if SWITCH in os.environ:
        raise Problem(message, fix)
    if placement.rank() == 0 and placement.planned_workers() > 1:
        sys.stderr.write(f"warning: {message}\n  fix: {fix}\n")
    return {}
