"""The public functions, which hpcflow/__init__.py exports. docs/python.md is the reference."""
