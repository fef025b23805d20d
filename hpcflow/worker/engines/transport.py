"""Records what carries a run's gradients."""

from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement


def record(on_gpu: bool, with_nccl: bool, otherwise: str) -> None:
    """NCCL carries only what is on a real GPU."""
    if placement.planned_workers() > 1:
        used = on_gpu and with_nccl and not placement.gpus_are_pretend()
        records.add_training_facts(transport="NCCL" if used else otherwise)
