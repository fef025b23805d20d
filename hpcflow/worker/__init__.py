"""What runs inside a job.

This package is copied into every run folder and runs on the site's Python, so it keeps to Python 3.6 and imports
nothing from the rest of hpcflow.
"""
