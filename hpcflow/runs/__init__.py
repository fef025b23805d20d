"""The run folder, which is the only state that hpcflow has."""
