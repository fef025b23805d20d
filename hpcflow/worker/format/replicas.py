"""Whether the ranks of a training hold the same weights, from the digests that each has recorded in training.json."""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

FACT = "replicas"
START, EARLY, END = "start", "early", "end"
# Relative. Processors of different makes round differently, which is no drift.
_TOLERANCE = 1e-4

#: What a rank can see of why it may drift, with the cause in words and the fix. The first that applies counts.
CAUSES = {
    "horovod on keras 3": (
        "Horovod's optimizer does not average the gradients on Keras 3",
        "remove Horovod from the script and use --distribute; or use tf-keras, with TF_USE_LEGACY_KERAS=1",
    ),
    "outside the scope": (
        "the model was not built under the strategy, so its gradients are not averaged",
        "build and compile it within `with strategy.scope():`",
    ),
    "not wrapped": (
        "the optimizer is not wrapped, so its gradients are not averaged",
        "compile with hvd.DistributedOptimizer(optimizer); in a custom step, use hvd.DistributedGradientTape",
    ),
    "no broadcast": (
        "the workers started from different weights, which were never broadcast",
        "give fit hvd.callbacks.BroadcastGlobalVariablesCallback(0), or call hvd.broadcast_variables after a step",
    ),
    "unknown": (
        "something changes the weights or the learning rate on only some workers, or a gradient is not averaged",
        "let every rank run the callbacks that change them, after hvd.callbacks.MetricAverageCallback()",
    ),
}


class Drift(NamedTuple):
    worker: int
    moment: str
    cause: str
    fix: str

    @property
    def message(self) -> str:
        return (
            f"the workers' weights have drifted apart, so each has trained a different model. The weights of worker "
            f"{self.worker} differ from worker 0's {self.moment}, most likely because {self.cause}"
        )


def first_apart(digests: Sequence[Sequence[float]]) -> Optional[int]:
    def alike(one: float, other: float) -> bool:
        return abs(one - other) <= _TOLERANCE if math.isfinite(one) else not math.isfinite(other)

    return next((rank for rank, digest in enumerate(digests) if not all(map(alike, digests[0], digest))), None)


def drift(trainings: Sequence[Dict[str, Any]]) -> Optional[Drift]:
    """From each rank's training.json. A training is compared among the ranks that have recorded that very one."""
    try:
        return _drift([list(facts.get(FACT) or []) for facts in trainings])
    except (KeyError, TypeError):  # The file is damaged.
        return None


def _drift(records: List[List[Dict[str, Any]]]) -> Optional[Drift]:
    for first in records[0] if records else []:
        same = {rank: one for rank, own in enumerate(records) for one in own if one["training"] == first["training"]}
        apart = {}
        for moment in (START, EARLY, END):
            ranks = [rank for rank, one in same.items() if moment in one and moment in first]
            place = first_apart([same[rank][moment] for rank in ranks])
            if place is not None:
                apart[moment] = ranks[place]
        moment = next((moment for moment in (EARLY, END) if moment in apart), "")
        # A script may broadcast late, and is then sound at its end.
        if moment and (END in apart or END not in first or len([1 for one in same.values() if END in one]) < 2):
            signs = [sign for sign in first["signs"] if sign != "no broadcast" or START in apart]
            cause, fix = CAUSES[next(name for name in CAUSES if name in [*signs, "unknown"])]
            return Drift(apart[moment], "after the first steps" if moment == EARLY else "at the end", cause, fix)
    return None
