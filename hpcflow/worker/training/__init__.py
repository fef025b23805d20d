"""The training loop of the built-in workloads, and its parts."""
