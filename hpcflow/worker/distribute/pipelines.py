"""Takes a tf.data pipeline apart into what orders and batches the examples, and what is done to each.

The first part runs whole on every rank, on such things as file names. The second, which decodes them, then runs only
on the rank's share. A stage that this does not know ends the taking apart, and all below it runs whole.
"""

from typing import Any, Callable, List, NamedTuple, Optional, Tuple

import tensorflow as tf

from hpcflow.worker.distribute import chance, private
from hpcflow.worker.distribute.meeting import meeting
from hpcflow.worker.keras import randomness

Flat = List[Any]
_FORM, _OWN_FUNCTION = "_hpcflow_form", "_hpcflow_own_function"
# A function of only these treats each row of a batch by itself.
_BY_ROW = set(
    """Placeholder NoOp Const Identity IdentityN Cast Add AddV2 Sub Mul RealDiv DivNoNan Neg Abs Sqrt Rsqrt Square Pow
    Log Log1p Tanh Sigmoid Floor Round Maximum Minimum ClipByValue Equal NotEqual Less LessEqual Greater GreaterEqual
    LogicalAnd LogicalOr LogicalNot Select SelectV2 OneHot ExpandDims Squeeze ResizeBilinear ResizeBicubic ResizeArea
    ResizeNearestNeighbor RGBToHSV HSVToRGB BiasAdd ParseExampleV2 DecodeRaw LookupTableFindV2 ReadVariableOp
    EnsureShape Exp""".split()  # noqa: SIM905
)
_KEEPING_BATCHES = ("Cache", "Shuffle", "Filter", "Map", "Prefetch", "Options", "Repeat", "Take", "Skip", "Shard")


class Work(NamedTuple):
    """The second argument of `call` says whether to draw this rank's own random numbers."""

    call: Callable[[Flat, bool], Flat]
    parallel: bool
    calls_python: bool = False


class Form(NamedTuple):
    """A pipeline as `base`, with each `work` then applied to its elements."""

    base: Any
    work: Tuple[Work, ...] = ()
    batched: bool = False
    arrays: Optional[Flat] = None  # that `base` has indices into


def leaves(structure: Any) -> Flat:
    """Without the places where an element has nothing."""
    kinds = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor, tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)
    return [leaf for leaf in tf.nest.flatten(structure) if isinstance(leaf, kinds)]


def packed(specs: Any, flat: Flat) -> Any:
    remaining = iter(flat)
    return tf.nest.map_structure(lambda spec: next(remaining) if leaves(spec) else None, specs)


def form_of(dataset: Any) -> Form:
    known: Optional[Form] = vars(dataset).get(_FORM)
    if known:
        return known
    stage = private.stage_of(dataset)
    if stage.function and private.gathers_from_arrays(stage.function) and _is_dense(dataset):
        return _of_arrays(stage)
    if stage.kind == "Zip":
        return _of_zip(dataset, stage)
    if stage.kind != "Batch" and stage.kind not in _KEEPING_BATCHES:
        return Form(dataset, batched=stage.kind == "PaddedBatch")
    inner = form_of(stage.inputs[0])
    if stage.kind == "Batch":
        return _of_batch(dataset, stage, inner)
    if stage.function and _is_dense(inner.base) and (not inner.batched or _is_by_row(stage)):
        return inner._replace(work=(*inner.work, _work_of(dataset, stage)))
    if stage.again and inner.work:
        return inner._replace(base=stage.again(inner.base))
    return Form(dataset, batched=inner.batched)


def for_sharing(dataset: Any) -> Form:
    """Its `base` gives batches."""
    stage = private.stage_of(dataset)
    if stage.kind == "Prefetch" and private.stage_of(stage.inputs[0]).kind == "CopyToDevice":
        return for_sharing(private.stage_of(stage.inputs[0]).inputs[0])  # Nothing can follow prefetch_to_device.
    form = form_of(dataset)
    return form if form.work and form.batched and _is_dense(dataset) else Form(dataset, batched=True)


def in_a_common_order(form: Form) -> Form:
    """Older releases of Keras 3 shuffle arrays in another way on each rank, unless the script has set a seed."""
    if not form.arrays or randomness.is_seeded() or "RandomShuffle" not in private.operations_in(form.base):
        return form
    count, first = form.arrays[0].shape[0], next(iter(form.base)).numpy()
    # With shuffle="batch" the first batch has the first rows. By chance it may on some ranks, but not on all.
    if meeting().agree("the order of arrays", bool(first.max() < len(first) < count), all):
        return form
    return form._replace(base=tf.data.Dataset.range(count).shuffle(count).batch(len(first)))


def is_repeatable(form: Form) -> bool:
    """Whether ranks whose first batches are the same are sure to get the same later."""
    found = set() if form.arrays else private.operations_in(form.base)
    return not any(name == "Sloppy" or "PyFunc" in name or private.draws(name) for name in found)


def applied(work: Work, dataset: Any, function: Callable[..., Any]) -> Any:
    return private.plain_map(dataset, function, tf.data.AUTOTUNE if work.parallel else None)


def _is_dense(dataset: Any) -> bool:
    specs = tf.nest.flatten(dataset.element_spec)
    return all(isinstance(spec, tf.TensorSpec) or type(spec).__name__ == "NoneTensorSpec" for spec in specs)


def _is_random(function: private.Function) -> bool:
    return any(map(private.draws, function.operations))


def _is_by_row(stage: private.Stage) -> bool:
    """A random function is taken for augmentation. Its numbers cannot be one worker's in any case."""
    assert stage.function
    specs = leaves(stage.inputs[0].element_spec)
    if not all(spec.shape.rank and spec.shape[0] is None for spec in specs):
        return False
    return (
        stage.function.operations <= _BY_ROW or _is_random(stage.function) or private.adds_class_weights(stage.function)
    )


def _work_of(dataset: Any, stage: private.Stage) -> Work:
    assert stage.function
    shared = stage.function.call
    own = vars(dataset).get(_OWN_FUNCTION, shared)
    calls_python = any("PyFunc" in name for name in stage.function.operations)
    return Work(lambda flat, is_own: list((own if is_own else shared)(*flat)), stage.parallel, calls_python)


def _of_arrays(stage: private.Stage) -> Form:
    indices, repeated = private.stage_of(stage.inputs[0]).inputs
    arrays = leaves(next(iter(repeated)))
    return Form(indices, (Work(lambda flat, _: [tf.gather(array, flat[0]) for array in arrays], True),), True, arrays)


def _of_batch(dataset: Any, stage: private.Stage, inner: Form) -> Form:
    can_stack = all(spec.shape.is_fully_defined() for spec in leaves(inner.base.element_spec))
    if inner.batched or not (inner.work and can_stack and _is_dense(dataset) and stage.again):
        return Form(dataset, batched=True)
    specs = leaves(stage.inputs[0].element_spec)

    def for_each_row(flat: Flat, is_own: bool) -> Flat:
        def of_one(row: Flat) -> Flat:
            for work in inner.work:
                row = work.call(row, is_own)
            return row

        return list(tf.map_fn(of_one, list(flat), fn_output_signature=specs))

    parallel = all(work.parallel or not work.calls_python for work in inner.work)
    return Form(stage.again(inner.base), (Work(for_each_row, parallel),), True)


def _of_zip(dataset: Any, stage: private.Stage) -> Form:
    forms = [form_of(one) for one in stage.inputs]
    batched = {form.batched for form in forms}
    if len(batched) > 1 or not any(form.work for form in forms) or not all(map(_is_dense, stage.inputs)):
        return Form(dataset, batched=True in batched)

    def on_part(work: Work, before: int, after: int) -> Work:
        def call(flat: Flat, is_own: bool) -> Flat:
            end = len(flat) - after
            return [*flat[:before], *work.call(flat[before:end], is_own), *flat[end:]]

        return work._replace(call=call)

    all_work = []
    for place, form in enumerate(forms):
        before = sum(len(leaves(one.element_spec)) for one in stage.inputs[:place])
        after = sum(len(leaves(one.base.element_spec)) for one in forms[place + 1 :])
        all_work += [on_part(work, before, after) for work in form.work]
    return Form(tf.data.Dataset.zip(tuple(form.base for form in forms)), tuple(all_work), True in batched)


def mapped(original: Callable[..., Any], dataset: Any, *given: Any, **named: Any) -> Any:
    """A random function is traced a second time, with this rank's seeds. Later, its closure may have changed."""
    result = original(dataset, *given, **named)
    function = private.stage_of(result).function if tf.executing_eagerly() else None
    if function and _is_random(function):
        with chance.own():
            again = private.stage_of(original(dataset, *given, **named)).function
        vars(result)[_OWN_FUNCTION] = again and again.call
    return result


def shuffle(original: Callable[..., Any], dataset: Any, *given: Any, **named: Any) -> Any:
    """Shuffling before decoding gives the same order as after it.

    The two are swapped now and not at `fit`, since the order depends on how often this very stage has been read.
    """
    form = form_of(dataset) if tf.executing_eagerly() and _is_dense(dataset) else Form(dataset)
    if not form.work:
        return original(dataset, *given, **named)
    form = form._replace(base=original(form.base, *given, **named))
    result = form.base
    for work in form.work:
        result = applied(work, result, lambda *element, call=work.call: tuple(call(leaves(element), False)))
    result = private.plain_map(result, lambda *flat: packed(dataset.element_spec, list(flat)), None)
    vars(result)[_FORM] = form
    return result
