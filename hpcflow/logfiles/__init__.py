"""Reads the logs of jobs: as they grow, and for the signatures of known failures."""
