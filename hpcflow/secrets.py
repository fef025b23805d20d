"""Tells a secret from a setting, by its name or its shape, so that it is not stored in a run folder."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

_WORDS = re.compile(r"(^|_)(token|secret|password|passwd|credentials?|api_?key|key)(_|$)")
# Run together with other words, or shortened. MAX_TOKENS, TOKENIZERS_PARALLELISM and BYPASS are settings.
_PARTS = re.compile(
    r"(token|secrets?|passwords?|passwd|passphrase|(api|access|secret|private|license|auth)keys?)\d*(_|$)"
    r"|(_|^(db|sql|mysql|user|admin|root))(pwd|pw|pass)\d*(_|$)|^(pg|ssh|smtp|ftp)?pass$|(^|_)(pat|jwt|bearer)$|_auth$"
)
_REMOVED = "[removed]"
_SWITCH = re.compile(r"(?i)\d{0,2}|true|false|yes|no|on|off")
_SHAPES = re.compile(
    r"://[^/\s]+:[^/\s]+@|://[\w-]{20,}@|-----BEGIN [A-Z ]*PRIVATE KEY|(?i:[;?&](password|pwd|token)=[^;&\s])"
    r"|\b(hf_[A-Za-z]{30}|gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}|glpat-[\w-]{20}|sk-[\w-]{32}|xox[abp]-\d)"
    r"|\bAKIA[0-9A-Z]{16}\b"
)


def is_secret(name: str, value: str) -> bool:
    name = name.lower()
    return bool(_WORDS.search(name) or (_PARTS.search(name) and not _SWITCH.fullmatch(value)) or _SHAPES.search(value))


def removed_from(text: str, variables: Mapping[str, str]) -> str:
    """For text that is to be sent to others: without the secrets among `variables`, or any word that looks like one."""
    for name, value in variables.items():
        if len(value) >= 6 and is_secret(name, value):
            text = text.replace(value, _REMOVED)

    def of_word(word: re.Match[str]) -> str:
        name, equals, value = word[0].partition("=")
        if equals and value and is_secret(name.lstrip("-").replace("-", "_"), value):
            return f"{name}={_REMOVED}" if not _SHAPES.search(name) else _REMOVED
        return _REMOVED if _SHAPES.search(word[0]) else word[0]

    return re.sub(r"\S+", of_word, text)


def among_arguments(arguments: Sequence[str]) -> Iterator[str]:
    """What to call each of a script's arguments that seems to be one. `--sort-key` and `--eos-token` are not."""
    for number, (word, following) in enumerate(itertools.pairwise([*arguments, ""]), 1):
        name, equals, value = word.partition("=")
        value = value if equals else following if word.startswith("-") and not following.startswith("-") else ""
        named = re.search(
            r"(?i)(passw(or)?d|secret|(api|access|secret).?key|(^-+|hf|hub|auth|api|access).?token)$", name
        )
        if named and not _SWITCH.fullmatch(value):
            yield name
        elif _SHAPES.search(word):
            yield f"number {number}"
