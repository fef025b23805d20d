"""The rows that need TensorFlow."""

import os
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import pandas
from PIL import Image

import hpcflow
from benchmarks.measuring import HPCFLOW, Row, fresh, output, timed
from hpcflow.sites.loader import load_site
from hpcflow.worker.format import records
from hpcflow.worker.format.conventions import MPICH_HERE

BASELINES = Path(__file__).with_name("baselines").absolute()


def _python() -> Path:
    return hpcflow.create_environment(cluster="local") / "bin" / "python"


def _ours(data: Path, least_accuracy: float, *words: object, cores: str | None = None) -> tuple[float, Path]:
    out, pinned = fresh() / "run", ["taskset", "-c", cores] if cores else []
    seconds, _ = timed(*pinned, *HPCFLOW, "run", "mnist", "--data", data, "--out", out, *words)
    _check(hpcflow.open_run(out).summary("run")["test_accuracy"].iloc[0], least_accuracy)
    return seconds, out


def _theirs(least_accuracy: float, *command: object) -> float:
    seconds, said = timed(*command, variables=load_site("local").variables)
    _check(float(said.split()[-1]), least_accuracy)
    return seconds


def _check(accuracy: float, least: float) -> None:
    if accuracy < least:
        raise SystemExit(f"an accuracy of {accuracy} is short of {least}, so its time does not count")


def cnn(data: Path) -> Iterator[Row]:
    python = _python()
    launch = [python.with_name("mpiexec"), "-n", 2, *MPICH_HERE, python, BASELINES / "keras_horovod.py", data, 1]
    yield Row(
        "`mnist` CNN, two workers, to 98%",
        lambda: _ours(data, 0.98, "--workers-per-node", 2, "--epochs", 1)[0],
        lambda: _theirs(0.98, *launch),
        "at most 0.33",
    )


def softmax(data: Path) -> Iterator[Row]:
    python = _python()
    yield Row(
        "`--model softmax`, 25 epochs",
        lambda: _ours(data, 0.885, "--model", "softmax")[0],
        lambda: _theirs(0.885, python, BASELINES / "feed_dict.py", data),
        "at most 0.5",
    )


def scaling(data: Path) -> Iterator[Row]:
    def rate(workers: int) -> float:
        """Over every epoch of the default training. An epoch lasts until its slowest worker has finished it."""
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
        out = _ours(data, 0.98, "--workers-per-node", workers, cores=cores)[1]
        files = out.glob(f"attempt_1/worker_*/{records.METRICS}")
        epochs = pandas.concat(pandas.read_json(file, lines=True) for file in files).groupby("epoch")
        return float(epochs["examples"].sum().sum() / epochs["epoch_seconds"].max().sum())

    what = "two workers on two cores, over a whole training"
    yield Row(what, lambda: rate(2), lambda: 2 * rate(1), "at least 0.85", "examples/s")


def pipeline(_: Path) -> Iterator[Row]:
    """Photographs of ImageNet's usual size, made by turning the one that matplotlib ships."""
    photo, folder = Image.open(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")), fresh()
    for index in range(400):
        (folder / str(index % 2)).mkdir(exist_ok=True)
        photo.rotate(index / 20).resize((500, 375)).save(folder / str(index % 2) / f"{index}.jpg", quality=95)
    shards, python = hpcflow.make_tfrecords(folder), _python()

    def rate(kind: str) -> float:
        return float(
            output(
                python, BASELINES / "pipelines.py", kind, shards, variables={"PYTHONPATH": str(BASELINES.parents[1])}
            )
        )

    yield Row("`resnet50` input pipeline", lambda: rate("tuned"), lambda: rate("plain"), "at least 1.5", "images/s")
