"""Runs a user's script unchanged, with the guards that built-in workloads have.

python -m hpcflow.worker.script code/SCRIPT.py ARGUMENT...
"""

import contextlib
import os
import runpy
import subprocess
import sys
import threading
import traceback
from typing import List

from hpcflow.worker import engines
from hpcflow.worker.engines import world
from hpcflow.worker.format import folders, records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.keras import hook
from hpcflow.worker.supervision import accelerator, interruption, placement, watchdog
from hpcflow.worker.supervision.interruption import Interrupted

_GPU_QUESTION = (
    "import tensorflow as tf; from tensorflow.python.client import device_lib;"
    "print(tf.__version__, any(device.device_type == 'GPU' for device in device_lib.list_local_devices()))"
)


def _settle_device(picks_its_gpu: bool) -> None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = listed.split(",") if listed is not None else list(map(str, range(placement.planned_gpus_per_node())))
    if not placement.planned_gpus_per_node():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        records.add_training_facts(device="CPU")
        return
    if accelerator.device() != "GPU":  # The script loads the plugin itself, and asking would take a card from it.
        return
    if not (picks_its_gpu and engines.chosen().PICKS_ITS_GPU) and placement.shares_node() and len(gpus) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[placement.local_rank() % len(gpus)]
    # In a process of its own, so that the script still finds TensorFlow unimported and its GPUs unclaimed.
    variables = dict(os.environ, TF_CPP_MIN_LOG_LEVEL="1")
    shown = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpus)).split(",")
    variables["CUDA_VISIBLE_DEVICES"] = shown[placement.local_rank() % len(shown)]  # A card may admit one process.
    answer = subprocess.run([sys.executable, "-c", _GPU_QUESTION], stdout=subprocess.PIPE, env=variables)
    if answer.returncode:
        raise Problem(
            "TensorFlow does not import on this node", "see the lines above, and try: hpcflow check-cuda --probe"
        )
    version, found = answer.stdout.decode().split()[-2:]
    if found != "True":
        placement.without_gpu(version)
    records.add_training_facts(device=placement.truthfully("GPU") if found == "True" else "CPU")


def _without_our_frames(failure: BaseException, script: str) -> BaseException:
    frames = failure.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != script:
        frames = frames.tb_next
    return failure.with_traceback(frames)


def _note_leaving() -> None:
    """The process may not end with its script: MPI_Finalize waits for the other ranks, which may be waiting for it."""
    with contextlib.suppress(OSError):
        (records.output_folder() / records.LEFT).touch()


def enter(words: List[str], picks_its_gpu: bool = True) -> str:
    """Make this process what the script expects, and return the script's path."""
    run = records.run_folder()
    script = str(run / words[0])
    # The script's own child processes should find `hpcflow` and its modules too, wherever they start.
    paths = [str(run / "runtime"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)[1:]]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    with world.leaving_at_once_on_failure():
        _settle_device(picks_its_gpu)
        os.chdir(str(folders.of_script(run)))
    sys.path[0], sys.argv = os.path.dirname(script), [script, *words[1:]]
    return script


def main(words: List[str]) -> None:
    script = enter(words)
    if placement.planned_workers() > 1:
        engines.chosen().prepare_script()
        threading.Thread(target=engines.chosen().watch_script, daemon=True).start()
    if interruption.resumable() or watchdog.limit_seconds():
        hook.add_callback_to_every_fit(checkpoint=interruption.resumable())
    pid = os.getpid()
    try:
        runpy.run_path(script, run_name="__main__")
    except Interrupted:
        raise
    except BaseException as failure:
        if not isinstance(failure, SystemExit):
            interruption.retract()
        shown = _without_our_frames(failure, script)
        if placement.planned_workers() > 1 or isinstance(failure, Problem):
            world.leave_at_once(shown)
        if isinstance(failure, SystemExit):
            raise
        traceback.print_exception(type(shown), shown, shown.__traceback__)
        sys.exit(1)
    finally:
        if os.getpid() == pid:  # and not a fork of it
            _note_leaving()


if __name__ == "__main__":
    main(sys.argv[1:])
