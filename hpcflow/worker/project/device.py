"""Gives a user's code its GPU, and stops if it would not be used."""

import importlib.util
import os
import subprocess
import sys
from typing import Any, Dict, Optional, Tuple

from hpcflow.worker import distribute, engines
from hpcflow.worker.format import programs, records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.supervision import accelerator, placement

# Each prints its version, and whether it has a GPU.
_QUESTIONS = {
    "tensorflow": (
        "TensorFlow",
        "import tensorflow as tf; from tensorflow.python.client import device_lib;"
        "print(tf.__version__, any(device.device_type == 'GPU' for device in device_lib.list_local_devices()))",
    ),
    "torch": ("PyTorch", "import torch; print(torch.__version__, torch.cuda.is_available())"),
    "jax": ("JAX", "import jax; print(jax.__version__, jax.default_backend() == 'gpu')"),
}


def settle(picks_its_gpu: bool) -> None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = listed.split(",") if listed is not None else list(map(str, range(placement.planned_gpus_per_node())))
    if not placement.planned_gpus_per_node():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        records.add_training_facts(device="CPU")
        return
    if accelerator.device() != "GPU":  # The script loads the plugin itself, and asking would take a card from it.
        return
    source: Dict[str, Any] = records.read_own_json(records.run_folder() / "plan.json").get("script") or {}
    picks = picks_its_gpu and (engines.chosen().PICKS_ITS_GPU or source.get("distributes_with") == "torch")
    picks = picks and not distribute.asked_for()  # A script for one GPU takes the first that it sees.
    if not picks and placement.shares_node() and len(gpus) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[placement.local_rank() % len(gpus)]
    shown = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpus)).split(",")
    # What it imports, or else whatever is installed.
    wanted = [name for name in _QUESTIONS if name in source.get("frameworks", ())]
    framework = next((name for name in [*wanted, *_QUESTIONS] if importlib.util.find_spec(name)), None)
    who, found = _ask(framework, shown[placement.local_rank() % len(shown)])  # A card may admit one process.
    if not found:
        placement.without_gpu(who)
    records.add_training_facts(device=placement.truthfully("GPU") if found else "CPU")


def _ask(framework: Optional[str], gpu: str) -> Tuple[str, bool]:
    """In a process of its own, so that the script still finds the framework unimported and its GPUs unclaimed."""
    if framework is None:
        return "nvidia-smi", bool((programs.nvidia_smi() or {}).get("gpus"))
    name, question = _QUESTIONS[framework]
    variables = dict(os.environ, TF_CPP_MIN_LOG_LEVEL="1", CUDA_VISIBLE_DEVICES=gpu)
    # From an empty folder, since the run's may hold files of the project that are named like Python's own.
    answer = subprocess.run(
        [sys.executable, "-c", question], stdout=subprocess.PIPE, env=variables, cwd=str(records.output_folder())
    )
    if answer.returncode:
        raise Problem(
            f"{name} does not import on this node", "see the lines above, and try: hpcflow check-cuda --probe"
        )
    version, found = answer.stdout.decode().split()[-2:]
    return f"{name} {version}", found == "True"
