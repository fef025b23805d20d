"""The one path of a run, a sweep or a scaling study: prepare, create, submit, follow, outcome, resume, cancel."""
