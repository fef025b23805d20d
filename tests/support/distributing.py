"""Runs the trainings of one_gpu_cases.py, and compares what they end with."""

import ast
import json

import numpy as np

import hpcflow
from support import SUPPORT

SCRIPT = SUPPORT / "one_gpu_cases.py"
CASES = [
    node.name
    for node in ast.parse(SCRIPT.read_text()).body
    if isinstance(node, ast.FunctionDef) and [ast.unparse(one) for one in node.decorator_list] == ["case"]
]
STACKS = {"2.15": {"tensorflow": "2.15.1"}, "2.22": {"tensorflow": "2.22"}}


def trained(out, package, cases, workers, **options):
    """The run, and each worker's results. One worker runs without --distribute."""
    options |= {"distribute": workers > 1, "workers_per_node": workers, "force": True}
    run = hpcflow.run(SCRIPT, [package, *cases], out=out, **options)
    assert run.state == "completed", run.logs(stderr=True)
    return run, [
        json.loads((run.path / f"attempt_1/worker_{rank}/results.json").read_text()) for rank in range(workers)
    ]


def figures(result, name=""):
    if isinstance(result, dict) or (isinstance(result, list) and isinstance(result[0], list)):
        parts = result.items() if isinstance(result, dict) else enumerate(result)
        return {key: value for part, inner in parts for key, value in figures(inner, f"{name}/{part}").items()}
    return {name: np.array(result, float)}


def assert_replicas(workers, case):
    assert "error" not in workers[0][case], workers[0][case]["error"]
    assert all(other[case]["result"] == workers[0][case]["result"] for other in workers[1:])


def assert_as_alone(alone, workers, case, tolerance=1e-4):
    """Every weight, every figure of every epoch, and all else that the case returns."""
    assert "error" not in alone[case], alone[case]["error"]
    assert_replicas(workers, case)
    expected, found = figures(alone[case]["result"]), figures(workers[0][case]["result"])
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=tolerance, err_msg=name, equal_nan=False)
