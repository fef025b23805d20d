"""A user's project, as it is read at submission: its root, its files, what it starts and the packages that it names."""
