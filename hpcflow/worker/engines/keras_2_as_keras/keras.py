"""Makes `import keras` give tf-keras. This folder is on the PYTHONPATH of a job that trains on Keras 2.

TF_USE_LEGACY_KERAS changes only `tf.keras`. Older scripts import `keras` by that name, and so does Horovod itself.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any, Optional


class _SameModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Loaded again under its other name, a module would have second copies of its classes."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Optional[importlib.machinery.ModuleSpec]:
        if name.startswith("keras.") and importlib.util.find_spec(f"tf_{name}"):
            return importlib.machinery.ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"tf_{module.__name__}")


sys.modules[__name__] = importlib.import_module("tf_keras")
sys.meta_path.insert(0, _SameModules())
