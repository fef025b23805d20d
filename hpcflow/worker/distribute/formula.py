"""A loss or a metric as a formula of sums and means over the batch, so that it can be worked out for the whole batch.

The mean of the ranks' losses is the batch's only if the loss is itself a mean. Many are not: a sum, a mean over the
tokens that are no padding, a root mean square, a Dice score. So the traced graph is read backwards from the figure to
the sums and means that it is made of. Its last operations are then applied again, to those of the whole batch.
"""

from typing import Any, Dict, List, Optional, Tuple

import tensorflow as tf

from hpcflow.worker.distribute import flow as levels
from hpcflow.worker.distribute import private
from hpcflow.worker.distribute.share import MEAN, SUM, Share, portion

_FIXED, _SUM, _MEAN, _SIZE, _OTHER = "fixed", "Sum", "Mean", "size", "other"
_LINEAR = {"Identity", "Cast", "Neg", "Add", "AddV2", "AddN", "Sub", "Pack", "ConcatV2", "Reshape", "Squeeze"}
_LINEAR |= {"ExpandDims", "Sum", "Mean", "StridedSlice", "Unpack", "EnsureShape"}
_SUMMING = {"Sum", "L2Loss", "MatMul", "Einsum"}  # where the result has no row for each example
_PRODUCTS, _QUOTIENTS = {"Mul", "MulNoNan"}, {"RealDiv", "DivNoNan"}
# We cannot look into these, and take their results for means.
_CLOSED = ("Placeholder", "Call", "If", "While", "Case", "PyFunc", "IdentityN", "TensorList")


class Formula:
    def __init__(self, figure: Any, share: Share) -> None:
        self._figure, self._share, self._flow = figure, share, share.flow()
        self._terms: Dict[Any, str] = {}
        operations, pending = {}, [figure]
        while pending:
            tensor = pending.pop()
            kind = self._kind_of(tensor)
            if kind:
                self._terms[tensor.ref()] = kind
            elif tensor.op.name not in operations:
                operations[tensor.op.name] = tensor.op
                pending += tensor.op.inputs
        self._operations = sorted(operations.values(), key=self._flow.number)
        # An estimate of a count is no whole number, so counts are asked for as well.
        counts = [ref for ref, kind in self._terms.items() if kind == _SUM and ref.deref().dtype.is_integer]
        self._is_linear = not counts and self._find_linear()

    def obstacle(self) -> Optional[str]:
        """Why this rank's result may not be its part of the batch's."""
        if self._flow.pairs_examples(self._figure):
            return "compares each example with the others of its batch"
        kinds = [ref.deref().op.type for ref, kind in self._terms.items() if kind == _OTHER]
        return f"takes a {kinds[0]} over its batch" if kinds else None

    def value(self) -> Any:
        """A figure whose mean over the ranks, by their parts of the batch, is that of the batch."""
        return self._figure if self._is_plain() else self._again()[0]

    def parts(self, seed: Any) -> Tuple[List[Any], List[Any]]:
        """Targets and seeds for a tape, whose gradients add up over the ranks to that of the batch."""
        if self._is_plain():
            return [self._figure], [seed * portion(seed.dtype)]
        value, new = self._again()
        terms = [ref for ref, kind in self._terms.items() if kind != _SIZE and ref.deref().dtype.is_floating]
        slopes = tf.gradients(value, [new[ref] for ref in terms], seed) if terms else []
        used = [(ref.deref(), tf.convert_to_tensor(slope)) for ref, slope in zip(terms, slopes) if slope is not None]
        seeds = [slope if self._terms[term.ref()] == _SUM else slope * self._portion(term) for term, slope in used]
        return ([term for term, _ in used], seeds) if used else ([self._figure], [seed * portion(seed.dtype)])

    def _kind_of(self, tensor: Any) -> Optional[str]:
        """None for one that is worked out from other figures."""
        flow = self._flow
        if flow.level(tensor) == levels.ALIKE:
            return _FIXED
        operation = tensor.op
        is_closed = private.draws(operation.type) or any(part in operation.type for part in _CLOSED)
        if is_closed or tensor.ref() in self._share.means:
            return _MEAN
        if operation.type in ("Shape", "Size"):
            return _SIZE
        if all(flow.is_figure(one) or flow.level(one) == levels.ALIKE for one in operation.inputs):
            return None
        if max(map(flow.level, operation.inputs)) < levels.EACH or not flow.is_figure(tensor):
            return _OTHER
        return _SUM if operation.type in _SUMMING else _MEAN if operation.type == _MEAN else _OTHER

    def _find_linear(self) -> bool:
        varying = {ref for ref, kind in self._terms.items() if kind not in (_FIXED, _SIZE)}
        for operation in self._operations:
            flags = [tensor.ref() in varying for tensor in operation.inputs]
            is_scaling = (operation.type in _PRODUCTS and not all(flags)) or (
                operation.type in _QUOTIENTS and not flags[1]
            )
            if any(flags) and not (operation.type in _LINEAR or is_scaling):
                return False
            varying.update(output.ref() for output in operation.outputs if any(flags))
        return True

    def _is_plain(self) -> bool:
        is_simple = all(
            kind not in (_SUM, _SIZE) and not self._is_of_some(ref.deref()) for ref, kind in self._terms.items()
        )
        return self._is_linear and is_simple

    def _is_of_some(self, term: Any) -> bool:
        """As after a boolean mask, whose count does not follow from that of the examples."""
        is_open = self._terms[term.ref()] in (_MEAN, _SIZE) and term.op.type in (_MEAN, "Shape", "Size")
        return is_open and self._flow.level(term.op.inputs[0]) == levels.SOME

    def _portion(self, term: Any) -> Any:
        if not self._is_of_some(term):
            return portion(term.dtype)
        mine = tf.cast(tf.size(term.op.inputs[0]), term.dtype)
        return tf.math.divide_no_nan(mine, self._known(("count", term.ref()), mine))

    def _known(self, key: Any, mine: Any) -> Any:
        if key not in self._share.of_the_batch:
            self._share.of_the_batch[key] = self._share.combine([(mine, SUM)])[0]
        return self._share.of_the_batch[key]

    def _again(self) -> Tuple[Any, Dict[Any, Any]]:
        new = {ref: tf.identity(self._estimate(ref.deref(), kind)) for ref, kind in self._terms.items()}
        if not self._is_linear:
            known = self._share.of_the_batch
            varying = [ref for ref, kind in self._terms.items() if kind not in (_FIXED, _SIZE)]
            asked = [ref for ref in varying if ref not in known and self._flow.is_figure(ref.deref())]
            known.update(zip(asked, self._share.combine([(new[ref], MEAN) for ref in asked])))
            new.update({ref: tf.identity(_as(known[ref], ref.deref())) for ref in varying if ref in known})
        terms = dict(new)
        for operation in self._operations:
            copy = private.copy_of(operation, [new[tensor.ref()] for tensor in operation.inputs])
            new.update((old.ref(), output) for old, output in zip(operation.outputs, copy.outputs))
        return new[self._figure.ref()], terms

    def _estimate(self, term: Any, kind: str) -> Any:
        """Of the batch's, from this share. The mean of all the ranks' is right."""
        if kind == _SIZE:
            return self._size(term)
        if kind == _SUM:
            return tf.cast(term, _real(term)) / portion(_real(term))
        if self._is_of_some(term):
            return tf.math.multiply_no_nan(term, self._portion(term)) / portion(term.dtype)
        return term

    def _size(self, term: Any) -> Any:
        shape = term.op.inputs[0].shape
        if self._is_of_some(term):
            whole = self._known(("size", term.ref()), term)
        else:
            whole = _as(tf.cast(term, "float64") / portion("float64"), term)
        if term.op.type == "Size":
            return whole
        axis = shape.as_list().index(None) if shape.rank and None in shape.as_list() else 0
        return tf.where(tf.range(tf.size(term)) == axis, whole, term)


def _real(term: Any) -> Any:
    return tf.float64 if term.dtype.is_integer else term.dtype


def _as(value: Any, like: Any) -> Any:
    return tf.cast(tf.round(value) if like.dtype.is_integer and value.dtype.is_floating else value, like.dtype)


def of_the_batch(figure: Any, share: Share) -> Any:
    """As `Formula.value`, where the step can be read and an exchange is safe."""
    is_readable = share.is_analysed and share.is_outermost() and tf.is_symbolic_tensor(figure)
    is_figure = is_readable and figure.graph is share.graph and share.flow().is_figure(figure)
    return Formula(figure, share).value() if is_figure else figure
