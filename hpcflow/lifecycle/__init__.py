"""The one path of a run, a sweep and a scaling study: prepare, create, submit, follow, outcome, resume, cancel."""
