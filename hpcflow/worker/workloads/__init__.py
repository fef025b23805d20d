"""The built-in workloads. Each runs with `python -m` and has an `arguments` module, which the launcher reads too."""

NAMES = ("mnist", "probe")
# These have a `staging` module, for setup.sh, and `arguments.check_inputs`.
WITH_DATA = ("mnist",)
