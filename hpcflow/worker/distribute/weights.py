"""Keeps the ranks' variables the same."""

import zlib
from typing import Any, Callable, List

import numpy as np

from hpcflow.worker.distribute.meeting import Message, meeting
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.format import replicas as recorded
from hpcflow.worker.format.conventions import ALONE
from hpcflow.worker.keras import replicas, variables


def take_from_first(model: Any) -> None:
    """The ranks share their seeds, so as a rule they have built the same model and nothing is sent."""
    _settle(variables.of_training(model), lambda values: values[0])


def average_statistics(model: Any) -> None:
    """Such as batch normalization's, which each rank has gathered from its own shares."""

    def mean(values: List[Any]) -> Any:
        is_real = "float" in values[0].dtype.name
        return np.mean(values, 0, dtype="float64").astype(values[0].dtype) if is_real else values[0]

    _settle(variables.of_model(model, "non_trainable_weights"), mean)


def check(model: Any) -> None:
    digest = replicas.digest(variables.of_model(model, "trainable_weights"))
    apart = meeting().agree("a check of the weights", digest, recorded.first_apart)
    if apart is not None:
        refuse(
            f"the weights of worker {apart} have drifted apart from those of worker 0",
            "let only gradients change trainable weights, and let no callback set them or the learning rate by chance "
            f"or by the clock; or {ALONE}",
        )


def _settle(candidates: List[Any], choose: Callable[[List[Any]], Any]) -> None:
    held = [one for one in candidates if hasattr(one, "assign") and one.dtype != "string"]
    marks = [[list(value.shape), zlib.crc32(value.tobytes())] for value in map(variables.read, held)]
    places = meeting().agree("the model's variables", marks, _differing)
    if places is None:
        refuse("the workers have built different models", "build it from the same settings and data on each of them")
    for place in places:
        mine, topic = variables.read(held[place]), "one of the model's variables"

        def decide(messages: List[Message], dtype: Any = mine.dtype, topic: str = topic) -> List[Message]:
            chosen = choose([np.frombuffer(message.blobs[0], dtype) for message in messages])
            return [Message(topic, blobs=[chosen.tobytes()])] * len(messages)

        answer = meeting().ask(Message(topic, blobs=[mine.tobytes()]), decide)
        held[place].assign(np.frombuffer(answer.blobs[0], mine.dtype).reshape(mine.shape))


def _differing(marks: List[List[Any]]) -> Any:
    if any([shape for shape, _ in other] != [shape for shape, _ in marks[0]] for other in marks):
        return None
    return [place for place, mark in enumerate(marks[0]) if any(other[place] != mark for other in marks)]
