import io
import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, Sequence

import numpy as np

from hpcflow.worker.engines import collectives
from hpcflow.worker.format import model_files, records
from hpcflow.worker.format.image_files import LIMIT_BYTES
from hpcflow.worker.format.items import LABELLED
from hpcflow.worker.format.parser import located
from hpcflow.worker.images import exif
from hpcflow.worker.supervision import placement
from hpcflow.worker.workloads.label import arguments


def load(words: Sequence[str]) -> Callable[[str, str], Dict[str, Any]]:
    model = model_files.read(located(arguments.parse(words).model))
    collectives.prepare()
    import tensorflow as tf

    from hpcflow.worker.images import pipelines, resnet
    from hpcflow.worker.training import frameworks

    framework = frameworks.start(placement.local_rank(), placement.cores())
    records.add_training_facts(device=collectives.device_of(framework, allow_cpu=False))
    weights = framework.variables([value.astype("float32") for value in model.weights])

    def probabilities(encoded: Any, orientation: Any) -> Any:
        image = tf.cast(pipelines.from_any(encoded, orientation, model.image_size), tf.float32) / 255
        return tf.nn.softmax(resnet.logits(weights, tf.expand_dims(image, 0)))[0]

    predict = framework.compile(probabilities, (tf.string, []), (tf.int32, []))

    def label(name: str, path: str) -> Dict[str, Any]:
        if os.path.getsize(path) > LIMIT_BYTES:
            raise ValueError("it is larger than the limit of 256 MiB")
        encoded = Path(path).read_bytes()
        try:
            scores = predict(encoded, exif.orientation(io.BytesIO(encoded)))
        except tf.errors.InvalidArgumentError:
            raise ValueError("it is damaged, or not a JPEG, PNG, BMP or GIF image") from None
        best = model.classes[int(np.argmax(scores))]
        parts = [part for part in Path(name).parts if part not in (os.sep, os.pardir)]
        target = Path(records.run_folder(), LABELLED, re.sub(r"^\.|[/\0]", "_", best) or "_", *parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        with records.replacing(target) as copy:
            copy.write(encoded)
        return {"label": best, "confidence": float(np.max(scores))}

    return label
