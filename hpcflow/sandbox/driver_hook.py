"""Is `sitecustomize` on a node with pretend GPUs, under the worker's Python.

TensorFlow loads its real CUDA libraries, lists the cards, and is told by the job which to use. Just before it would
compute on them, this says which they are and hides them.
"""

import ctypes
import importlib.machinery
import os
import sys
from typing import Any


def _hide_at_first_use(context: Any) -> None:
    config = context.Context.config

    def claim_and_hide(self: Any) -> Any:
        gpus = self.get_visible_devices("GPU")
        if gpus:
            cards = [ctypes.CDLL("libcuda.so.1").pretend_card(int(gpu.name.split(":")[-1])) for gpu in gpus]
            where = os.environ["HPCFLOW_PRETEND_GPUS"]
            print(f"sandbox: claimed the simulated GPUs {cards} of {where}; computing on the CPU", file=sys.stderr)
            self.set_visible_devices([], "GPU")
        return config.fget(self)

    context.Context.config = property(claim_and_hide)


def _list_without_claiming(device_lib: Any) -> None:
    device_lib.list_local_devices = lambda *_, **__: sys.modules["tensorflow"].config.list_physical_devices()


_CHANGES = {
    "tensorflow.python.eager.context": _hide_at_first_use,
    "tensorflow.python.client.device_lib": _list_without_claiming,
}


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _CHANGES[self.name](module)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _CHANGES else None
        if spec:
            spec.loader = _Loader(name, str(spec.origin))
        return spec


if os.environ.get("HPCFLOW_PRETEND_GPUS"):
    sys.meta_path.insert(0, _Finder())
