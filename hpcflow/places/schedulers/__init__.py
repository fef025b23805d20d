"""What starts a job, knows its state and stops it. Each is a row of kinds.SCHEDULERS."""
