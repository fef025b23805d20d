"""The pieces of shell in jobscripts/. They hold no branches: each kind picks its own, and gives them values."""

from hpcflow.shipped import JOBSCRIPTS


def piece(name: str, /, **values: object) -> str:
    """Without its last newline. One whose name does not end in .j2 is plain shell."""
    if name.endswith(".j2"):
        from hpcflow.bash.jinja import templates  # Those who only read a run folder do not pay for it.

        return templates().get_template(name).render(values).rstrip("\n")
    return (JOBSCRIPTS / name).read_text(encoding="utf-8").rstrip("\n")


def joined(*paragraphs: str | list[str]) -> str:
    """A script. A list is a paragraph's lines, and those that are empty are left out."""
    texts = (one if isinstance(one, str) else "\n".join(one) for one in paragraphs)
    return "\n\n".join(filter(None, texts)) + "\n"
