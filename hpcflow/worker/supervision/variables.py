"""`--env DATA='$TMPDIR/data'`: a value may name what only the node knows."""

from typing import Any, Dict, Mapping

from hpcflow.worker.format import conventions
from hpcflow.worker.format.problem import Problem


def expanded(variables: Mapping[str, str]) -> Dict[str, str]:
    """The new values of those that job.txt lists in HPCFLOW_EXPAND."""

    def value_of(mention: Any) -> str:
        name = mention.group(1) or mention.group(2)
        known = {"TMPDIR": "/tmp", **{key: text for key, text in variables.items() if text and "$" not in text}}
        if name not in known:
            raise Problem(
                f"--env uses ${name}, which this node does not set",
                "use $TMPDIR, or the variable that your cluster sets for a node's local disk",
            )
        return known[name]

    names = [name for name in variables.get("HPCFLOW_EXPAND", "").split() if name in variables]
    return {name: conventions.OF_A_NODE.sub(value_of, variables[name]) for name in names}
