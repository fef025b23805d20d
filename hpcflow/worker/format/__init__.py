"""All that the launcher may import of the worker: the files that both read, and the few routines that both need.

It uses only the standard library, and nothing else of the worker.
"""
