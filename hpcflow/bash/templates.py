"""The pieces of shell in jobscripts/. They hold no branches: each kind picks its own, and gives them values."""

import contextlib
import functools
import pickle
from pathlib import Path

import jinja2
import platformdirs
from jinja2.bccache import Bucket

from hpcflow.bash import quoting
from hpcflow.shipped import JOBSCRIPTS


def piece(name: str, /, **values: object) -> str:
    """Without its last newline. One whose name does not end in .j2 is plain shell."""
    if name.endswith(".j2"):
        return _templates().get_template(name).render(values).rstrip("\n")
    return (JOBSCRIPTS / name).read_text(encoding="utf-8").rstrip("\n")


def joined(*paragraphs: str | list[str]) -> str:
    """A script. A list is a paragraph's lines, and those that are empty are left out."""
    texts = (one if isinstance(one, str) else "\n".join(one) for one in paragraphs)
    return "\n\n".join(filter(None, texts)) + "\n"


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
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(JOBSCRIPTS),
        bytecode_cache=_Compiled(str(platformdirs.user_cache_path("hpcflow") / f"jinja-{jinja2.__version__}")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(word=quoting.word, words=quoting.words, path=quoting.path)
    return templates
