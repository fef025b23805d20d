"""What hpcflow's callbacks have in common. They serve Keras 2 and Keras 3, whichever of them `tf.keras` is."""

from typing import Any, List, MutableMapping

import tensorflow as tf

_Keras: Any = tf.keras.callbacks.Callback


class Base(_Keras):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._supports_tf_logs = True  # Or Keras would fetch every batch's logs from the GPU for us.

    # Keras 2 asks these, also of a callback that `tf_keras` got from a TensorFlow whose own Keras is 3.
    def _implements_train_batch_hooks(self) -> bool:
        return self._overrides("on_batch_end", "on_train_batch_begin", "on_train_batch_end")

    def _implements_test_batch_hooks(self) -> bool:
        return self._overrides("on_test_batch_end")

    def _implements_predict_batch_hooks(self) -> bool:
        return False

    def _overrides(self, *names: str) -> bool:
        return any(getattr(type(self), name, None) is not getattr(_Keras, name, None) for name in names)


def callbacks_in(arguments: MutableMapping[str, Any]) -> List[Any]:
    """Of a call of `fit`, which takes one callback, a list of them or a CallbackList."""
    given = arguments.get("callbacks") or []
    given = getattr(given, "callbacks", given)
    return list(given) if isinstance(given, (list, tuple)) else [given]


def set_callbacks(model: Any, arguments: MutableMapping[str, Any], callbacks: List[Any]) -> None:
    if not hasattr(arguments.get("callbacks"), "callbacks"):
        arguments["callbacks"] = callbacks
        return
    arguments["callbacks"].callbacks = callbacks
    for callback in callbacks:
        if isinstance(callback, Base):
            callback.set_model(model)
