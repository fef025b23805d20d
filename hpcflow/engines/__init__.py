"""How a job's ranks meet and exchange gradients, and which engine a job gets."""

from typing import cast

from hpcflow import kinds
from hpcflow.compat import tables
from hpcflow.compat.numbers import Number
from hpcflow.engines import horovod, tf
from hpcflow.engines.engine import Engine
from hpcflow.findings import InputError
from hpcflow.tasks.task import Task

USUAL, NONE = "horovod", "none"


def named(name: str) -> Engine:
    return cast(Engine, kinds.load(kinds.ENGINES[name]))


def wants_newest(asked: str | None, task: Task, sites_default: Number) -> bool:
    """Whether the newest TensorFlow that works is to be taken in place of the site's default."""
    return asked == "tf" or (task.uses == "tf" and sites_default < tf.FIRST_RELEASE)


def choose(
    asked: str | None,
    task: Task,
    tensorflow: Number,
    known: bool,
    installed: dict[str, str] | None,
    only: str | None,
    sites: str | None,
    may_need_one: bool,
    requires_mpi: bool = False,
) -> tuple[str, str]:
    """The name, and the reason for it. Unless it is `known`, the TensorFlow is assumed.

    `only` is the image's one, and `sites` the site's default. Code that shows no sign of any `may_need_one` even so.
    It `requires_mpi` if its requirements name Horovod or mpi4py.
    """
    if only == "tf" and "horovod" in (asked, task.uses):
        raise InputError("horovod", "the site's image has no Horovod", "use --image with an image that has Horovod")
    if only and asked != NONE:
        return only, "the site's image has no other"
    if asked:
        return asked, "asked for"
    if task.users_code and task.averages and task.uses in (None, "torch") and not may_need_one:
        return NONE, "PyTorch joins the ranks itself" if task.uses else "the code is not distributed"
    if task.uses not in (None, "torch") and task.averages:
        return ("tf", "the script uses tf.distribute") if task.uses == "tf" else ("horovod", "the script uses MPI")
    against = horovod.obstacle(tensorflow)
    if tensorflow >= tables.FIRST_WITH_KERAS_3 and not (requires_mpi or task.uses in ("horovod", "mpi")):
        against = against or f"TensorFlow {tensorflow} brings Keras 3, and with this engine nothing is compiled"
    if sites and (tensorflow >= tf.FIRST_RELEASE if sites == "tf" else not against):
        return sites, "the site's default"
    assumed = None if known else "the site's usual one, since the TensorFlow is unknown"
    if against:
        return "tf", assumed or against
    if installed is not None and "horovod" not in installed:
        return "tf", "your environment has no Horovod"
    return "horovod", assumed or "Horovod supports this TensorFlow"
