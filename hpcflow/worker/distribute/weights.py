"""Keeps the ranks' variables the same."""

import zlib
from typing import Any, List

import numpy as np

from hpcflow.worker.distribute.meeting import Message, meeting
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.format import replicas as recorded
from hpcflow.worker.format.conventions import ALONE
from hpcflow.worker.keras import replicas, variables

_ONE = "one of the model's variables"


def take_from_first(model: Any) -> None:
    """The ranks share their seeds, so as a rule they have built the same model and nothing is sent."""
    _settle(variables.of_training(model), average=False)


def average_statistics(model: Any) -> None:
    """Such as batch normalization's, which each rank has gathered from its own shares."""
    _settle(variables.of_model(model, "non_trainable_weights"), average=True)


def check(model: Any) -> None:
    digest = replicas.digest(variables.of_model(model, "trainable_weights"))
    topic = "a check of the weights"
    is_apart = recorded.first_apart([meeting().from_first(topic, digest), digest]) is not None
    apart = meeting().agree(topic, meeting().rank if is_apart else meeting().size, min)
    if apart < meeting().size:
        refuse(
            f"the weights of worker {apart} have drifted apart from those of worker 0",
            "change trainable weights only through gradients. No callback may set the weights or the learning rate "
            f"from random numbers or from the clock. Or {ALONE}",
        )


def _settle(candidates: List[Any], average: bool) -> None:
    held = [one for one in candidates if hasattr(one, "assign") and one.dtype != "string"]
    marks = [[list(value.shape), zlib.crc32(value.tobytes())] for value in map(variables.read, held)]
    topic = "the model's variables"
    firsts = meeting().from_first(topic, marks)
    is_alike = [shape for shape, _ in firsts] == [shape for shape, _ in marks]
    differing = [place for place, mark in enumerate(marks) if mark != firsts[place]] if is_alike else None
    places = meeting().agree(topic, differing, lambda all: None if None in all else sorted(set().union(*all)))
    if places is None:
        refuse("the workers have built different models", "use the same settings and data on every worker")
    for place in places:
        mine = variables.read(held[place])
        settled = _mean(mine) if average and "float" in mine.dtype.name else _of_the_first(mine)
        held[place].assign(settled.reshape(mine.shape))


def _of_the_first(mine: Any) -> Any:
    sent = Message(_ONE, blobs=[] if meeting().rank else [mine.tobytes()])
    return np.frombuffer(meeting().ask(sent, lambda messages: messages[0]).blobs[0], mine.dtype)


def _mean(mine: Any) -> Any:
    def add(messages: List[Message]) -> Message:
        return Message(_ONE, blobs=[np.sum([np.frombuffer(one.blobs[0]) for one in messages], 0).tobytes()])

    total = meeting().ask(Message(_ONE, blobs=[mine.astype("float64").tobytes()]), add)
    return (np.frombuffer(total.blobs[0]) / meeting().size).astype(mine.dtype)
