"""A user's project inside the job: where it runs, what it imports, and which of its files have changed."""
