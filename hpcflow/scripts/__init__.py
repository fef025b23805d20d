"""Plan -> job.txt and setup.sh."""
