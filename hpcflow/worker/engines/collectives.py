"""What a built-in workload needs of its engine: a device, and sums across the ranks."""

import abc
import contextlib
import functools
import gc
import os
from typing import TYPE_CHECKING, Any, Callable, Iterator, List, Optional, Sequence

from hpcflow.worker import engines
from hpcflow.worker.engines.world import World
from hpcflow.worker.supervision import accelerator, placement, tuning

if TYPE_CHECKING:
    from hpcflow.worker.training.frameworks import Framework, Spec


class Collectives(abc.ABC):
    """One device for this rank, and the collectives between ranks. Those work only inside `compile`d functions."""

    device = "CPU"
    averages_in_loops = False  # whether `average` works within the framework's own `compile_loop`
    polling_threads: Sequence[int] = ()  # Linux's ids of the threads that spin while they wait for other ranks

    def __init__(self, world: World, framework: "Framework") -> None:
        self.world, self.framework = world, framework
        self._total = self.compile(self._sum, ("float64", [None]))

    def compile(self, function: Callable[..., Any], *specs: "Spec") -> Callable[..., Any]:
        return self.framework.compile(function, *specs)

    def total(self, values: Sequence[float]) -> List[float]:
        """Each value summed over all ranks."""
        values = [float(value) for value in values]
        return values if self.world.size == 1 else [float(value) for value in self._total(values)]

    @abc.abstractmethod
    def average(self, gradients: List[Any]) -> List[Any]: ...

    @abc.abstractmethod
    def from_first_rank(self, tensor: Any) -> Any: ...

    @abc.abstractmethod
    def _sum(self, values: Any) -> Any: ...


@functools.lru_cache(maxsize=None)
def prepare() -> None:
    """What has to happen before TensorFlow is used, or even imported."""
    if tuning.onednn_pays():
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if placement.planned_gpus_per_node():
        accelerator.load_plugin()
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def device_of(framework: "Framework", allow_cpu: bool) -> str:
    import tensorflow as tf

    if placement.planned_gpus_per_node() and framework.gpu is None:
        placement.without_gpu(f"TensorFlow {tf.__version__}", allow_cpu)
    return "CPU" if framework.gpu is None else placement.truthfully(f"{accelerator.device()}:{framework.gpu}")


@contextlib.contextmanager
def sparing_the_collector() -> Iterator[None]:
    """TensorFlow's modules stay to the end. Searching them for garbage costs over a second."""
    gc.disable()
    try:
        yield
    finally:
        getattr(gc, "freeze", gc.enable)()  # Python 3.6 lacks it.
        gc.enable()


def start(world: World, allow_cpu: bool, threads: Optional[int] = None) -> Collectives:
    """`threads` is for a model so small that handing work to another core takes longer than doing it."""
    prepare()
    cores = threads or placement.cores()
    with sparing_the_collector():
        engine: Collectives = engines.chosen().start(world, cores)
    engine.device = device_of(engine.framework, allow_cpu)
    return engine
