"""Made-up data, so that the examples need no download: is a point inside a circle?"""

from typing import Any


def load(random: Any) -> Any:
    points = random.normal(size=(5000, 2)).astype("float32")
    return points, ((points**2).sum(axis=1) < 1.4).astype("int64")
