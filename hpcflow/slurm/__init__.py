"""The one place that calls Slurm's commands and knows its notations."""
