"""Jinja, as it is set up for shell."""

import contextlib
import functools
import pickle
from pathlib import Path

import jinja2
import platformdirs
from jinja2.bccache import Bucket

from hpcflow.bash import quoting
from hpcflow.shipped import JOBSCRIPTS


class _Compiled(jinja2.FileSystemBytecodeCache):
    """Compiling the templates takes a seventh of `render`'s time. A home that is full or read-only costs only that."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.PickleError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@functools.cache
def templates() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(JOBSCRIPTS),
        bytecode_cache=_Compiled(str(platformdirs.user_cache_path("hpcflow") / f"jinja-{jinja2.__version__}")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.filters.update(word=quoting.word, words=quoting.words, path=quoting.path)
    return made
