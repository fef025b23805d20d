"""The figures in one line that a script printed. What could be read in two ways is left out."""

import functools
import re

from hpcflow.results import names
from hpcflow.results.reading import POSITIONS

_PLAIN = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = rf"[-+]?(?:\d{{1,3}}(?:,\d{{3}})+\.\d+|{_PLAIN}|nan|inf(?:inity)?)"
_END = r"(?=[\s;|)\]}]|[,.](?!\d)|\.{3}|$)(?!\s*/\s*\d)"  # Not 1,234, 0,25, 1.2.3, 12:30, 5k or 3 / 10.
_COUNT = r"""["']?\s*[:=#]?\s*[\[(]?\s*(?P<count>\d{1,12})(?![\w%]|[.,]\d)(?:\s*(?:/|of)\s*\d+)?"""
_BEFORE_COUNT = r"(?P<inside> (?:at|after|for|in|on) )?(?<!per )(?<!best )(?<!max )(?<![\w/])"

# What logging, absl and tqdm put around a message.
_NOISE = re.compile(
    r"^[IWE]\d{4} \S+ +\d+ \S+\] |\b(?:INFO|DEBUG)(?::[\w.]*:|\b)|\d+%\|[^|]*\|"
    r"|\d{2,4}[-/]\d\d[-/]\d{2,4}|(?<![\d.])\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?(?: [AP]M)?"
    r"|(?i:\b(?:rank|worker|gpu|device|process)[ :#]*\d+\b(?![.,]\d))"
)
_NOT_THE_SCRIPTS = re.compile(r"\d: [IWEF] \S+\] |\.cc:\d+\]|\b\w*(?:Warning|Error|Exception): |\bWARN|NCCL ")
_WRAPPED = re.compile(
    rf"(?i)(?:tf\.Tensor|tensor|array|np\.float\d+)\(({_NUMBER})(?:, [a-z]+=(?:\(\)|[^()])*)?\)"
    r"|(?<=[:=]) ?\[+ *([-+]?\d+\.\d*(?:e[-+]?\d+)?) *\]+"
)
_TOP = re.compile(r"(?i)\btop[- ](?=\d\b)")
_EPOCH = re.compile(rf"(?i){_BEFORE_COUNT}(?:(?:start|end) of )?epoch{_COUNT}")
_STEP = re.compile(rf"(?i){_BEFORE_COUNT}(?:global[ _])?(?:step|iter|iteration){_COUNT}")
_BATCH = re.compile(rf"(?i){_BEFORE_COUNT}(?:mini-?)?batch{_COUNT}")

_ITEMS = r"(?:img|imgs|image|images|examples?|samples?)\s*(?:/|per )\s*(?:s|sec|second)\b"
_EACH = r"(\s*(?:per |/)(?:gpu|cpu|worker|device|rank))?(?: on \d+ \w+(?:\(s\))?)?"
_RATE = re.compile(
    rf"(?i)(\btotal )?(?:\b{_ITEMS}{_EACH}\s*[:=]\s*({_PLAIN}){_END}"
    rf"|(?:\b(?:speed|throughput|rate)\s*[:=]?\s*)?(?<![\w.,])({_PLAIN})\s*{_ITEMS}{_EACH})"
)
_SPAN = rf"(?:{_NUMBER})\s?%?"
_VALUE = re.compile(
    rf"""(?i)(?:["']?\s*([:=])\s*|\s+(?:(?:is|of|was)\s+)?)(?:({_SPAN})/({_SPAN})|({_SPAN}|{_PLAIN}s)){_END}"""
)
_NAME = re.compile(r"(?:(?<![\w./@-])[^\W\d][\w@/-]*\.?(?: \d{1,3})? +){0,5}(?<![\w./@-])[^\W\d][\w@/-]{0,40}\.?$")
_UNIT = re.compile(r"(?i)^\s*(?:\w+/\w+|m?s|secs?|seconds?|mins?|minutes?|hours?|[kmg]i?b)\b(?!\s*[:=]|$)")
_FILLERS = names.words(
    "a an and are as at after by done finished for from got had has have in is of on reached so the then this to "
    "using vs was we with"
)
_PHASE = re.compile(rf"(?i)\b({'|'.join(sorted(names.TRAINING | names.HELD_OUT))}|best|saving dict)\b")
_LONGEST_NAME = 80
# A record of {"name": "loss", "value": 0.3} has every metric under one word.
_NO_METRICS = ("eta", "epoch", "step", "value")

_SAME_DIGITS = str.maketrans("123456789", "0" * 9)
_DIGITS_OF_A_NAME = re.compile(r"(?i)(?:[^\W\d]|@|top[- ]|(?<=[a-df-z])[-/]|(?<=[^\W\d]e)[-/])\d+")
_NUMBER_AS_A_WORD = re.compile(r"_\d")
_MOST_KINDS = 500


class Reader:
    """A log repeats a few kinds of line with other digits, so it remembers where each kind has its numbers."""

    def __init__(self, only_with_position: bool = False) -> None:
        self._only_with_position = only_with_position
        self._kinds: dict[str, tuple[dict[str, slice], list[tuple[int, str]]]] = {}

    def figures(self, line: str) -> dict[str, float]:
        """By name, with `epoch` and `step` if the line has them."""
        kind = line.translate(_SAME_DIGITS)
        if kind in self._kinds:
            places, named = self._kinds[kind]
            if not named or all(line.startswith(text, at) for at, text in named):
                return {name: _number(name, line[place]) for name, place in places.items()}
        texts = _texts(line, self._only_with_position)
        if not any(map(_NUMBER_AS_A_WORD.search, texts)) and all(line.count(text) == 1 for text in texts.values()):
            if len(self._kinds) >= _MOST_KINDS:
                self._kinds.clear()
            places = {name: slice(line.index(text), line.index(text) + len(text)) for name, text in texts.items()}
            self._kinds[kind] = places, [(found.start(), found[0]) for found in _DIGITS_OF_A_NAME.finditer(line)]
        return {name: _number(name, text) for name, text in texts.items()}


def _texts(line: str, only_with_position: bool) -> dict[str, str]:
    if _NOT_THE_SCRIPTS.search(line):
        return {}
    line = _TOP.sub("top", _WRAPPED.sub(r"\1\2", _NOISE.sub("|", line)))
    position: dict[str, str] = {}
    in_training = False
    for name, pattern in ("epoch", _EPOCH), ("step", _STEP), (None, _BATCH):
        if found := pattern.search(line):
            # In `loss at step 5: 0.3`, it stands between a name and its value.
            line, in_training = pattern.sub(lambda one: "" if one["inside"] else "|", line), True
            position |= {name: found["count"]} if name else {}
    if only_with_position and not position:
        return {}
    rates = {_rate_name(found): found[3] or found[4] for found in _RATE.finditer(line)}
    return position | _named(_RATE.sub("|", line) if rates else line, in_training) | rates


def _rate_name(found: re.Match[str]) -> str:
    return "total_" * bool(found[1]) + "examples_per_second" + "_per_device" * bool(found[2] or found[5])


def _named(line: str, in_training: bool) -> dict[str, str]:
    values: dict[str, str] = {}
    twice = set[str]()
    start, phase, after_held_out = 0, "", False
    for found in _VALUE.finditer(line):
        sign, numbers = found[1], [text for text in found.groups()[1:] if text]
        if not sign and numbers[0].strip().isdecimal():  # It may be part of a name, as in `class 3 accuracy`.
            continue
        before, words = _split(line[max(start, found.start() - 200) : found.start()], start > 0)
        alone = (
            start == 0
            and not before.strip()
            and not line[found.end() :].strip()
            and len(words) <= 2
            and "/" not in line
        )
        start = found.end()
        if marks := _PHASE.findall(before):  # As in `validation - loss: 0.5, accuracy: 0.9`.
            mark = marks[-1].lower().replace("saving dict", "eval")  # An Estimator says so of its evaluation.
            phase, after_held_out = "" if mark in names.TRAINING else f"{mark}_", False
        for name, text in zip(_names_of(words, len(numbers)), numbers, strict=False):
            is_quality, has_own_phase = names.is_quality(name), _PHASE.search(name.replace("_", " "))
            if has_own_phase and "_" not in words[0]:
                after_held_out = names.is_held_out(name) or "best" in names.words(name)
            if sign == ":" and not (in_training or alone or is_quality):
                continue
            if not sign and not (names.is_quality(words[-1]) or name in ("lr", "learning_rate")):
                continue
            if is_quality and not has_own_phase:
                if after_held_out:  # In `test accuracy: 0.9, loss: 0.2`, the loss may be the training's.
                    continue
                name = phase + name
            if name in values:
                twice.add(name)
            values[name] = text
    return {name: value for name, value in values.items() if name not in twice and name not in _NO_METRICS}


@functools.lru_cache(4096)
def _split(text: str, follows_a_number: bool) -> tuple[str, tuple[str, ...]]:
    """The name that ends the text, word by word, and what comes before it."""
    text = (_UNIT.sub("|", text) if follows_a_number else text).rstrip()
    found = _NAME.search(text)
    if not found:
        return text, ()
    # Two blanks part a name from what is before it, and a full stop does unless it ends an abbreviation.
    words = re.split(r"  +|(?<=\w{6})\. ", found[0])[-1].split()
    head = next((index for index, word in enumerate(words) if names.is_quality(word)), len(words) - 1)
    first = max((index + 1 for index in range(head) if words[index].lower() in _FILLERS), default=0)
    own = [word.rstrip(".").lower() for word in words[first:]]
    return text[: text.rindex(words[first])], tuple(own)


def _names_of(words: tuple[str, ...], count: int) -> list[str]:
    """Two numbers need two names, as in `train/valid accuracy: 0.9/0.8`."""
    name = "_".join(words)
    if not name or len(name) > _LONGEST_NAME:
        return []
    if count == 1:
        return [name]
    pairs = [word for word in words if word.count("/") == 1]
    return [name.replace(pairs[0], half) for half in pairs[0].split("/")] if len(pairs) == 1 else []


def _number(name: str, text: str) -> float:
    if name in POSITIONS:
        return int(text)
    text = text.strip().replace(",", "").removesuffix("s")
    # Shifting the digits gives 0.952 for 95.2%, where dividing gives 0.9520000000000001.
    return float(f"{float(text[:-1]) / 100:.14g}") if text.endswith("%") else float(text)
