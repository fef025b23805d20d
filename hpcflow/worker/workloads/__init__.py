"""The built-in workloads. Each has an `arguments` module, which the launcher reads too.

That module has `parser`, `parse`, `check_inputs`, and `PATHS`, the options that name files.
"""

NAMES = ("mnist", "resnet50", "finetune", "probe")  # Each runs with `python -m`.
FOR_MAP = ("label",)  # Each has a `function` module.
STAGED = ("mnist", "finetune")  # Each has a `staging` module, for setup.sh, and `arguments.staged`.
