"""What the supervisor and its rank know of the job and of each other: place, use, signals and progress."""
