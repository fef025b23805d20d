"""The copy of an environment, and of a job's code, on each node's own disk. bookkeeping.sh takes it there."""
