"""A job that waits in the queue names `submitit_task` in its pickle, so this path must outlast any upgrade."""
