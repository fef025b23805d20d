"""Finds the smallest change that makes a combination of official wheels work."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hpcflow.compat import tables
from hpcflow.compat.combination import Combination
from hpcflow.compat.numbers import Number
from hpcflow.compat.rules import Doubt, judge, verdict
from hpcflow.compat.tables import Build

# Another TensorFlow may need changes to the user's code, and another driver needs an administrator.
_COSTS = {"tensorflow": 1.5, "driver": 3.0}
_TITLES = {"cuda": "CUDA", "cudnn": "cuDNN", "python": "Python", "horovod": "Horovod", "keras": "Keras"}
_PARTS = ("tensorflow", "package", *_TITLES, "driver")


def releases_that_fit(given: Combination) -> dict[bool | None, list[Number]]:
    """The releases, by their verdict with all else as given."""
    result: dict[bool | None, list[Number]] = {True: [], None: [], False: []}
    for release in tables.builds():
        result[verdict(judge(replace(given, tensorflow=release)))].append(release)
    return result


def repair(given: Combination) -> Combination | None:
    """None if nothing is known to work on this GPU, which is the one part that stays as it is."""
    if given.gpu and given.gpu.runs_cuda and any(isinstance(f, Doubt) for f in judge(Combination(gpu=given.gpu))):
        # Nothing can be known to work on it, but the rest can still be put right.
        rest = repair(replace(given, gpu=None))
        return rest and replace(rest, gpu=given.gpu)
    now = given.tensorflow or max(tables.builds())

    def cost(candidate: Combination) -> float:
        distance = tables.releases_apart(now, candidate.tensorflow or now)
        rewrite = 2 * ((candidate.tensorflow or now)[0] != now[0])  # TensorFlow 1 and 2 take different code.
        return rewrite + sum(_COSTS.get(part, 1) for part in changes(given, candidate)) + distance / 50

    candidates = (_settled_on(build, given) for build in tables.builds().values())
    return min((found for found in candidates if verdict(judge(found))), key=cost, default=None)


def _settled_on(build: Build, given: Combination) -> Combination:
    """`given` with this release, and each part that then objects replaced."""
    same = given.tensorflow is not None and given.tensorflow.minor == build.release
    extra = given.package == "and-cuda" and build.release >= tables.FIRST_WITH_EXTRA
    result = replace(
        given,
        tensorflow=given.tensorflow if same else build.release,
        package="and-cuda" if extra else "gpu",
        installed_build=given.installed_build if same else None,
    )
    for field, blamed, values in _replacements(result.build or build, given):
        for value in values:
            if getattr(result, field) is None or verdict(f for f in judge(result) if f.part == blamed):
                break
            result = replace(result, **{field: value})
    return result


def _replacements(build: Build, given: Combination) -> Iterator[tuple[str, str, list[Any]]]:
    yield "cuda", "cuda", [build.cuda]
    yield "cudnn", "cudnn", [build.cudnn]
    older = [python for python in build.pythons if given.python and python < given.python and python[0] == 3]
    yield "python", "python", older[-1:] or [python for python in build.pythons if python[0] == 3][:1]
    if given.keras and (given.keras[0] >= 3 or build.release >= tables.FIRST_WITH_KERAS_3):
        yield "keras", "horovod", [build.release if build.release >= (2, 4) else Number("2.2")]
    row = tables.horovod_row(build.release)
    yield "horovod", "horovod", [Number(row["newest"]), Number("0.19.5")] if row["newest"] else []
    if kit := tables.toolkit(build.cuda):
        yield "driver", "driver", [kit.shipped_driver or kit.oldest_driver]


def changes(given: Combination, repaired: Combination) -> list[str]:
    return [part for part in _PARTS if getattr(given, part) != getattr(repaired, part)]


def as_flags(given: Combination, repaired: Combination) -> dict[str, str]:
    """The changes, as values for check-cuda's own flags."""
    flags = {part: str(getattr(repaired, part)) for part in changes(given, repaired) if part != "package"}
    if {"tensorflow", "package"} & set(changes(given, repaired)):
        flags["tensorflow"] = repaired.requirement.removesuffix(".*")
    return flags


def in_words(given: Combination, repaired: Combination | None) -> str:
    if repaired is None:
        return "no official wheel is known to work on this GPU. Use another GPU, or a TensorFlow built for this one"
    changed, steps = changes(given, repaired), []
    if given.package in ("cpu", "stub") and given.tensorflow:
        steps.append(f"pip uninstall {given.requirement.partition('==')[0]}")
    if {"tensorflow", "package"} & set(changed):
        steps.append(f"pip install '{repaired.requirement}'")
    if others := [f"{_TITLES[part]} {getattr(repaired, part)}" for part in changed if part in _TITLES]:
        steps.append(f"use {' and '.join(others)}")
    if "keras" in changed and repaired.keras and repaired.keras >= tables.FIRST_WITH_KERAS_3:
        steps[-1] += " (the package tf-keras, with TF_USE_LEGACY_KERAS=1)"
    if "cuda" in changed and repaired.cudnn and "cudnn" not in changed:
        steps[-1] += " (and the cuDNN build for that CUDA)"
    if "driver" in changed:
        steps.append(f"ask the administrators to upgrade the NVIDIA driver to {repaired.driver} or newer")
    bundled = replace(given, package="and-cuda")
    if given.tensorflow and set(changed) <= {"cuda", "cudnn"} and verdict(judge(bundled)):
        steps[-1] += f". Or load no CUDA module, and run: pip install '{bundled.requirement}'"
    return ", then ".join(steps)
