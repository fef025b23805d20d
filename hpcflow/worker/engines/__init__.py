"""How ranks meet and exchange gradients. $HPCFLOW_ENGINE is NAME, of a module `with_NAME`, which has:

USES_MPI, PICKS_ITS_GPU   whether MPI starts the ranks, and whether each takes only its own of the GPUs that it sees
meet(attempt, told_to_stop)   in the supervisor: the variables that this rank's training needs
join()                    in the training process: the World
prepare_script()          before a user's script: has its joining timed, and its transport recorded
watch_script()            in a thread beside a user's script: checks that it has found all the ranks
start(world, cores)       for a built-in workload: the Collectives. Only this one may import TensorFlow.
"""

import importlib
import os
from typing import Any


def chosen() -> Any:
    return importlib.import_module("{}.with_{}".format(__name__, os.environ.get("HPCFLOW_ENGINE", "horovod")))
