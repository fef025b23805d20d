"""What a metric's name says about it."""

import functools
import re
from typing import Literal

Direction = Literal["min", "max"]

TRAINING = frozenset(["train", "training", "trn"])
HELD_OUT = frozenset(["val", "valid", "validation", "validate", "dev", "eval", "evaluation", "test", "testing"])
_LOSSES = r"\w*loss\d*|\w*cost|nll|mse|rmse|mae|mape|msle|\w*crossentropy|xent|perplexity|ppl"
_ERRORS = r"err|error|wer|cer|fid"
_SHARES = r"\w*accuracy|acc\d*"
_SCORES = (
    r"auc|auroc|auprc|f1|f1score|precision|recall|m?iou|dice|map\d*|bleu\d?|rouge\w?|psnr|ssim|r2|top\d|score|reward"
)
# Beside one of these, the word is no measure of the model: loss_scale, grad_accum_steps, time_cost.
_OTHER = r"scale|weight|steps?|time|seconds|count|std|coef|lambda|threshold|epoch"


@functools.lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name.lower().replace("cross_entropy", "crossentropy")))


@functools.lru_cache(4096)
def _has(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words(name))


def is_loss(name: str) -> bool:
    """One that a diverged training leaves as NaN. A best loss so far starts at infinity."""
    return _has(name, _LOSSES) and not _has(name, f"{_OTHER}|best|min")


def is_share(name: str) -> bool:
    return _has(name, _SHARES) and not _has(name, _OTHER)


def is_held_out(name: str) -> bool:
    return not HELD_OUT.isdisjoint(words(name))


def direction(name: str) -> Direction | None:
    """Which end is better, or None if the name does not say. A dice loss is a loss."""
    if _has(name, _OTHER) and words(name)[-1:] not in [("seconds",), ("time",)]:
        return None
    if _has(name, f"{_LOSSES}|{_ERRORS}|seconds|time"):
        return "min"
    return "max" if _has(name, f"{_SHARES}|{_SCORES}") or "per_second" in name else None


def is_quality(name: str) -> bool:
    """Whether it says how good the model is."""
    return _has(name, f"{_LOSSES}|{_ERRORS}|{_SHARES}|{_SCORES}") and not _has(name, _OTHER)


def stem(name: str) -> str:
    """The same for a metric and its held-out twins."""
    return "_".join(word for word in words(name) if word not in HELD_OUT | TRAINING) or name


def by_interest(name: str) -> tuple[bool, bool, bool, bool]:
    """A key to sort by: validation first, as a model is not chosen by its test set, and losses before scores."""
    is_test = not {"test", "testing"}.isdisjoint(words(name))
    return not is_quality(name), not is_held_out(name), is_test, stem(name) != "loss"
