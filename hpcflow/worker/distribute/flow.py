"""How each tensor of a traced step depends on this rank's share of the batch.

It relies on the step being traced with no fixed batch size, so that a tensor with a row for each example has an unknown
size, and a figure of the whole share has a known one.
"""

from typing import Any, Dict, Optional, Set

import tensorflow as tf

from hpcflow.worker.distribute import private

# It is the same on all ranks; it is a figure of the share; it has a part for each example; or for only some of them.
ALIKE, FIGURE, EACH, SOME = range(4)

_REDUCING = {"Sum", "Mean", "Max", "Min", "Prod", "All", "Any", "EuclideanNorm"}
_MEASURING = {"Shape", "ShapeN", "Size", "Rank"}
_FILLING = {"Fill", "Tile", "BroadcastTo", "Range"}
_SELECTING = {"Where", "DynamicPartition", "Unique", "UniqueV2"}
_MULTIPLYING = {"MatMul", "BatchMatMulV2", "Einsum"}


class Flow:
    def __init__(self, graph: Any, outer: Optional["Flow"], agreed: Set[Any]) -> None:
        """`agreed` holds the tensors that have come from all the ranks."""
        self._graph, self._outer, self._agreed = graph, outer, agreed
        self._levels: Dict[str, int] = {}
        self._numbers: Dict[str, int] = {}
        self._paired: Set[str] = set()

    def level(self, tensor: Any) -> int:
        if getattr(tensor, "graph", None) is not self._graph:
            return self._outer.level(tensor) if self._outer else ALIKE
        if tensor.name not in self._levels:
            self._catch_up()
        return self._levels[tensor.name]

    def number(self, operation: Any) -> int:
        """It is higher than those of the operation's inputs."""
        if operation.name not in self._numbers:
            self._catch_up()
        return self._numbers[operation.name]

    def is_figure(self, tensor: Any) -> bool:
        """Whether it has the same shape on every rank, and no part for each example."""
        return bool(tensor.shape.is_fully_defined() or (tensor.shape.rank is None and self.level(tensor) <= FIGURE))

    def pairs_examples(self, tensor: Any) -> bool:
        """Whether it comes of a table of each example against each other, as a contrastive loss does."""
        return self.level(tensor) > ALIKE and tensor.op.name in self._paired

    def repeats_alike(self, loop: Any) -> bool:
        """Whether it makes as many rounds on every rank."""
        condition, body = private.graphs_of_loop(loop)
        places = {one.ref(): place for graph in (condition, body) for place, one in enumerate(graph.inputs)}
        seen, pending = set(self._agreed), [condition.outputs[0]]
        while pending:
            tensor = pending.pop()
            if tensor.ref() in seen:
                continue
            seen.add(tensor.ref())
            place = places.get(tensor.ref())
            if private.draws(tensor.op.type) or (place is not None and self.level(loop.inputs[place]) != ALIKE):
                return False
            pending += tensor.op.inputs if place is None else [body.outputs[place]]
        return True

    def _catch_up(self) -> None:
        captured = private.captures_of(self._graph)
        for operation in self._graph.get_operations()[len(self._numbers) :]:
            self._numbers[operation.name] = len(self._numbers)
            levels = [self._levels.get(tensor.name, ALIKE) for tensor in operation.inputs]
            for output in operation.outputs:
                self._levels[output.name] = self._of(output, max(levels, default=ALIKE), captured)
            makes_table = operation.type in _MULTIPLYING and min(levels) >= EACH and _is_square(operation.outputs[0])
            if makes_table or any(tensor.op.name in self._paired for tensor in operation.inputs):
                self._paired.add(operation.name)

    def _of(self, output: Any, highest: int, captured: Dict[str, Any]) -> int:
        kind, is_sized = output.op.type, output.shape.is_fully_defined()
        if output.dtype == tf.resource or output.ref() in self._agreed:
            return ALIKE
        if output.name in captured:
            outside = captured[output.name]
            return self._outer.level(outside) if self._outer and tf.is_symbolic_tensor(outside) else ALIKE
        if kind == "Placeholder" or private.draws(output.op.type) or (kind in _FILLING and highest):
            return FIGURE if is_sized else max(highest, EACH)
        if highest and (is_sized or kind in _MEASURING or (kind in _REDUCING and _reduces_rows(output.op))):
            return FIGURE
        return SOME if highest >= EACH and kind in _SELECTING else highest


def _reduces_rows(operation: Any) -> bool:
    axes = tf.get_static_value(operation.inputs[1])
    return axes is None or 0 in axes.reshape(-1)


def _is_square(tensor: Any) -> bool:
    return bool(tensor.shape.rank == 2 and tensor.shape.as_list() == [None, None])
