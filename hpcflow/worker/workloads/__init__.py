"""The built-in workloads. Each runs with `python -m`, and has `arguments` and `staging` modules."""

NAMES = ("mnist",)
