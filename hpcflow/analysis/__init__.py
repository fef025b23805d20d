"""A run folder -> what happened in it."""
