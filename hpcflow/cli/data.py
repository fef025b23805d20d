from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators

from hpcflow.api import make_tfrecords

command = App(name="data", group_parameters="Options")


@command.command
def tfrecords(
    folder: Path,
    /,
    *,
    out: Path | None = None,
    labels: Path | None = None,
    validation: Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1))] = 0.1,
    shards: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=99_999))] = None,
) -> None:
    """Convert labelled images to TFRecord files for `resnet50`, in the format of ImageNet.

    For example: `hpcflow data tfrecords animals/ --out animals-tfrecords`

    Parameters
    ----------
    folder
        The folder of images. It can contain one folder for each class, or `train/` and `val/`, or ImageNet in any usual
        layout.
    out
        The folder to create. Default: `FOLDER-tfrecords`, next to the folder of images.
    labels
        A file that gives the class of each image in `val/`. Default: `synset_labels.txt` or `LOC_val_solution.csv`, in
        their usual places.
    validation
        The fraction of each class to use for validation, if there is no `val/`. Default: 0.1.
    shards
        How many files of training images to write. Default: one for about 1,250 images, and at least 16.
    """
    print(make_tfrecords.make_tfrecords(folder, out=out, validation=validation, shards=shards, labels=labels))
