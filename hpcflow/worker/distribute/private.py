"""All that `--distribute` knows of the insides of Keras and TensorFlow. It imports neither before it is used.

That is: in which module each function is defined, and how a tf.data pipeline, a traced graph and the runtime are
taken apart. tests/worker/distribute/test_private.py tries it on each release that is claimed.
"""

import contextlib
import json
import os
import threading
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Set

from hpcflow.worker.distribute.places import Argument, Place, not_for_autograph

_TF = r"tensorflow\.python\."
_KERAS = r"(tf_)?keras(\.src)?\."
_TRAINER = _KERAS + r"(engine\.training|backend\.tensorflow\.trainer)"
_MODEL = _KERAS + r"(engine\.training|models\.model)"
_DATASET = _TF + r"data\.ops\.dataset_ops"


def _of_models(*methods: str) -> str:
    return " ".join(f"{kind}.{method}" for method in methods for kind in ("Model", "Trainer", "TensorFlowTrainer"))


#: By the function of this package that stands in for them.
HOOKS = {
    "calls.fit": Place(_TRAINER, _of_models("fit")),
    "calls.evaluate": Place(_TRAINER, _of_models("evaluate")),
    "calls.on_batch": Place(_TRAINER, _of_models("train_on_batch", "test_on_batch")),
    "calls.predict": Place(_TRAINER, _of_models("predict", "predict_on_batch")),
    "calls.other_backend": Place(
        _KERAS + r"backend\.(jax|torch)\.trainer", "JAXTrainer.fit TorchTrainer.fit Trainer.fit"
    ),
    "calls.dataset": Place(_TF + r"distribute\.distribute_lib", "StrategyBase.experimental_distribute_dataset"),
    "gradients.gradient": Place(_TF + r"eager\.backprop", "GradientTape.gradient"),
    "gradients.backwards": Place(_TF + r"ops\.gradients_util", "_GradientsHelper"),
    "gradients.for_each": Place(_TF + r"ops\.parallel_for\.control_flow_ops", "pfor for_loop"),
    "gradients.apply": Place(
        _KERAS + r"optimizers\.(base_optimizer|optimizer|(legacy|optimizer_v2)\.optimizer_v2)",
        "BaseOptimizer.apply _BaseOptimizer.apply_gradients OptimizerV2.apply_gradients",
    ),
    "losses.reduced": Place(_KERAS + r"(losses\.loss|utils\.losses_utils)", "reduce_values reduce_weighted_loss"),
    "losses.masked": Place(_KERAS + r"losses\.loss", "apply_mask"),
    "losses.masked_on_keras_2": Place(_KERAS + r"utils\.losses_utils", "apply_valid_mask"),
    "metrics.made": Place(_KERAS + r"metrics\.metric", "Metric.__init__"),
    "metrics.made_on_keras_2": Place(_KERAS + r"metrics\.base_metric", "Metric.__new__"),
    "pipelines.shuffle": Place(_DATASET, "DatasetV2.shuffle"),
    "pipelines.mapped": Place(_DATASET, "DatasetV2.map"),
    "chance.operation_seeds": Place(_TF + r"framework\.random_seed", "get_seed"),
    "chance.generator_key": Place(_TF + r"ops\.stateful_random_ops", "Generator._preprocess_key"),
    "chance.next_seed": Place(_KERAS + r"random\.seed_generator", "SeedGenerator.next"),
    "runtime.list_devices": Place(_TF + r"eager\.context", "Context._initialize_physical_devices"),
    "runtime.start": Place(_TF + r"eager\.context", "Context.ensure_initialized"),
}

_GFILE = _TF + r"lib\.io\.file_io"
#: As `places.FILE_CALLS`.
FILE_CALLS = {
    "change": [
        Place(_MODEL, "Model.save Model.save_weights Model.export", Argument(1, "filepath")),
        Place(_KERAS + r"saving\.saving_api", "save_model save_weights", Argument(1, "filepath")),
        Place(
            _KERAS + r"utils\.(file|data)_utils", "get_file", Argument(99, "cache_dir", default=os.path.expanduser("~"))
        ),
        Place(_TF + r"saved_model\.save", "save", Argument(1, "export_dir")),
        Place(_TF + r"checkpoint\.checkpoint", "Checkpoint.save Checkpoint.write", Argument(1, "file_prefix")),
        Place(_TF + r"checkpoint\.checkpoint_management", "CheckpointManager.save", Argument(99, default=".")),
        Place(_GFILE, "create_dir_v2 recursive_create_dir_v2 delete_file_v2 delete_recursively_v2"),
        Place(_GFILE, "copy_v2 rename_v2", Argument(1, "dst")),
        Place(_TF + r"ops\.gen_io_ops", "write_file", Argument(0, "filename")),
        Place(_DATASET, "DatasetV2.save", Argument(1)),
    ],
    "open": [
        Place(_GFILE, "FileIO.__init__", Argument(1, "name", writes_in="[wa]")),
        Place(_TF + r"lib\.io\.tf_record", "TFRecordWriter.__init__", Argument(1, usual_mode="w")),
    ],
    "read": [
        Place(_MODEL, "Model.load_weights", Argument(1, "filepath")),
        Place(_KERAS + r"saving\.saving_api", "load_model", Argument(0, "filepath")),
        Place(_TF + r"saved_model\.load", "load", Argument(0, "export_dir")),
    ],
    "look": [
        Place(
            _TF + r"data\.ops\.readers",
            "TFRecordDatasetV2.__init__ TextLineDatasetV2.__init__",
            Argument(1, "filenames"),
        ),
        Place(_DATASET, "DatasetV2.list_files", Argument(0, "file_pattern")),
        Place(_DATASET, "DatasetV2.load"),
        Place(_GFILE, "file_exists_v2 is_directory_v2 list_directory_v2 get_matching_files_v2 stat_v2"),
        Place(_TF + r"checkpoint\.checkpoint", "Checkpoint.restore Checkpoint.read", Argument(1, "save_path")),
        Place(_TF + r"checkpoint\.checkpoint_management", "latest_checkpoint", Argument(0, "checkpoint_dir")),
        Place(_KERAS + r"utils\.dataset_utils", "index_directory", Argument(0, "directory")),
    ],
    "iterate": [Place(_DATASET, "DatasetV2.__iter__")],
    "cache": [Place(_DATASET, "DatasetV2.cache", Argument(1, "filename"))],
    "summaries": [Place(_TF + r"ops\.summary_ops_v2", "create_file_writer_v2", Argument(0, "logdir"))],
}


# The runtime


def join_collectives(context: Any) -> None:
    """As MultiWorkerMirroredStrategy would. That starts the runtime at once, after which a script cannot set it up."""
    import tensorflow as tf

    config = json.loads(os.environ["TF_CONFIG"])
    rank = config["task"]["index"]
    context.configure_collective_ops("/job:worker/replica:0/task:0", device_filters=(f"/job:worker/task:{rank}",))
    server = tf.train.ServerDef(
        cluster=tf.train.ClusterSpec(config["cluster"]).as_cluster_def(),
        default_session_config=context.config,
        job_name="worker",
        task_index=rank,
        protocol="grpc",
    )
    context.enable_collective_ops(server)


def as_autograph_would(function: Callable[..., Any]) -> Any:
    """The script's function, converted if it would have been without us in between."""
    import tensorflow as tf

    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx(), convert_by_default=False)


def is_converting() -> bool:
    """Keras 2 has AutoGraph convert a step, and Keras 3 does not."""
    import tensorflow as tf

    return bool(tf.__internal__.autograph.control_status_ctx().status.name == "ENABLED")


@contextlib.contextmanager
def opening_functions() -> Iterator[None]:
    """Each `tf.function` of the script's that this thread calls is traced into the graph at hand, where we see it."""
    import tensorflow as tf
    from tensorflow.python.autograph.core import ag_ctx
    from tensorflow.python.eager.polymorphic_function import autograph_util, polymorphic_function

    kind, thread = polymorphic_function.Function, threading.current_thread()
    usual = kind.__call__

    def call(function: Any, *given: Any, **named: Any) -> Any:
        module = getattr(function.python_function, "__module__", None) or "tensorflow"
        is_scripts = not (is_keras(module) or module.partition(".")[0] in ("tensorflow", "hpcflow"))
        if not is_scripts or threading.current_thread() is not thread or tf.executing_eagerly():
            return usual(function, *given, **named)
        if not function._autograph:
            return function.python_function(*given, **named)
        with ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED):
            return autograph_util.py_func_from_autograph(function.python_function)(*given, **named)

    kind.__call__ = not_for_autograph(call)
    try:
        yield
    finally:
        kind.__call__ = usual


def outer_graphs(graph: Any) -> List[Any]:
    """That of a branch, loop or function, and those that it is traced within."""
    outer = getattr(graph, "outer_graph", None)
    return [graph, *([] if outer is None else outer_graphs(outer))]


def captures_of(graph: Any) -> Dict[str, Any]:
    """What a graph takes from outside, by the name of its placeholder."""
    return {inside.name: outside for outside, inside in graph.captures}


def is_variable(source: Any) -> bool:
    """Of what a tape is asked about. Keras 3's variables are of no class of TensorFlow's."""
    return hasattr(source, "assign_add")


def graphs_of_loop(operation: Any) -> List[Any]:
    """Its condition and its body. Their inputs, and the body's outputs, are in the order of the loop's own inputs."""
    return [operation._cond_graph, operation._body_graph]


def copy_of(operation: Any, inputs: List[Any]) -> Any:
    dtypes = [output.dtype for output in operation.outputs]
    attributes = {name: value for name, value in operation.node_def.attr.items() if not name.startswith("_")}
    return operation.graph.create_op(operation.type, inputs, dtypes, attrs=attributes)


def nodes_of(graph: Any) -> List[Any]:
    """With those of the functions that it calls."""
    whole = graph.as_graph_def()
    return [*whole.node, *(node for function in whole.library.function for node in function.node_def)]


def draws(operation_type: str) -> bool:
    """Whether it makes random numbers."""
    return any(part in operation_type for part in ("Random", "TruncatedNormal", "Multinomial", "SampleDistorted"))


# tf.data


class Function(NamedTuple):
    """What a `map` applies, from a flat list of tensors to another."""

    call: Callable[..., Any]
    operations: Set[str]
    name: str  # of the Python function, with its module


class Stage(NamedTuple):
    kind: str  # such as Map, Batch or Shuffle
    inputs: List[Any]
    function: Optional[Function] = None
    parallel: bool = False
    #: The same stage over other elements, for one that does not look at them.
    again: Optional[Callable[[Any], Any]] = None


_AGAIN: Dict[str, Callable[[Any, Any], Any]] = {
    "Batch": lambda stage, other: other.batch(stage._batch_size, stage._drop_remainder),
    "Repeat": lambda stage, other: other.repeat(stage._count),
    "Take": lambda stage, other: other.take(stage._count),
    "Skip": lambda stage, other: other.skip(stage._count),
    "Shard": lambda stage, other: other.shard(stage._num_shards, stage._index),
    "Options": lambda stage, other: other.with_options(stage.options()),
    "Prefetch": lambda stage, other: other,
}


def stage_of(dataset: Any) -> Stage:
    """The last stage of a pipeline."""
    name = type(dataset).__name__.strip("_")
    kind = name.replace("Dataset", "").replace("Parallel", "")
    if kind == "Zip":
        import tensorflow as tf

        return Stage(kind, tf.nest.flatten(dataset._datasets))
    function = _function(dataset._map_func) if kind == "Map" else None
    again = (lambda other: _AGAIN[kind](dataset, other)) if kind in _AGAIN else None
    return Stage(kind, list(dataset._inputs()), function, "Parallel" in name, again)


def _function(wrapper: Any) -> Function:
    name = f"{getattr(wrapper._func, '__module__', '')}.{getattr(wrapper._func, '__name__', '')}"
    return Function(wrapper.function, {node.op for node in nodes_of(wrapper.function.graph)}, name)


def plain_map(dataset: Any, function: Callable[..., Any], parallel_calls: Optional[int]) -> Any:
    """With a function of ours, which is traced once and as it is."""
    import tensorflow as tf

    original = tf.data.Dataset.map.__wrapped__
    return original(dataset, not_for_autograph(lambda *element: function(*element)), parallel_calls)


def operations_in(dataset: Any) -> Set[str]:
    """Of all the functions of a pipeline, with `Sloppy` for a stage that may change the order."""
    found = {"Sloppy"} if getattr(dataset, "_deterministic", None) == "false" else set()
    for wrapper in dataset._functions():
        found |= _function(wrapper).operations
    return found.union(*map(operations_in, dataset._inputs()))


def gathers_from_arrays(function: Function) -> bool:
    """Keras reads arrays as `zip(batches of indices, the arrays again and again).map(this)`."""
    return is_keras(function.name) and function.name.endswith(".grab_batch")


def adds_class_weights(function: Function) -> bool:
    return is_keras(function.name) and function.name.endswith("class_weights_map_fn")


# Keras


def is_keras(module: str) -> bool:
    return module.partition(".")[0] in ("keras", "tf_keras")


def is_keras_2(model: Any) -> bool:
    return any(kind.__module__.endswith("engine.training") for kind in type(model).__mro__)


def layers_of(model: Any) -> List[Any]:
    return list(model._flatten_layers())


def undoing_of_builds(model: Any) -> Callable[[], None]:
    """Keras 3's Sequential keeps the input shape of a build that has failed, and then refuses any other."""
    unbuilt = [layer for layer in layers_of(model) if not layer.built and isinstance(vars(layer).get("_layers"), list)]
    counts = [len(layer._layers) for layer in unbuilt]

    def undo() -> None:
        for layer, count in zip(unbuilt, counts):
            if not layer.built and len(layer._layers) > count and type(layer._layers[0]).__name__ == "InputLayer":
                vars(layer)["_layers"] = list(layer._layers)[1:]

    return undo


def losses_of_outputs(model: Any) -> List[Any]:
    """Keras 3's metrics for them. It weights a batch by its size only where that is fixed in the trace."""
    return list(getattr(getattr(model, "_compile_loss", None), "metrics", []))


def is_for_fit(named: Dict[str, Any]) -> bool:
    """Whether a call of `evaluate` is the validation of a `fit`."""
    return bool(named.get("_use_cached_eval_dataset"))


def is_sequence_class(kind: type) -> bool:
    return is_keras(kind.__module__) and kind.__name__ in ("Sequence", "PyDataset")


def keeps_rows(layer: Any) -> bool:
    """A stateful recurrent layer. Keras 2 calls others stateful too."""
    return bool(getattr(layer, "stateful", False)) and hasattr(layer, "cell")
