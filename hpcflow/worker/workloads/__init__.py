"""The built-in workloads. Each is a module or package here that runs with `python -m`, and a row of WORKLOADS."""

from typing import NamedTuple


class Row(NamedTuple):
    #: The module with `parser`, `parse`, `check_inputs` and `PATHS`, the options that name files. The launcher imports
    #: it too, so it must not import TensorFlow.
    arguments: str
    staged: bool = False  # It has a `staging` module, for setup.sh, and `arguments.staged`.
    for_map: bool = False  # It is not run itself, but has a `function` module.
    oldest_tensorflow: str = ""
    staging_reads: str = ""  # the option whose path the staging checks, if it downloads nothing


WORKLOADS = {
    "mnist": Row("mnist.arguments", staged=True, staging_reads="--data"),
    "resnet50": Row("resnet50.arguments", oldest_tensorflow="1.9"),
    "finetune": Row("finetune.arguments", staged=True, oldest_tensorflow="1.9", staging_reads="--weights"),
    "probe": Row("probe.arguments"),
    "label": Row("label.arguments", for_map=True, oldest_tensorflow="1.9"),
}
