"""ImageNet as people have it gives exactly its own training and validation images, or is refused with the cause."""

import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support import imagenet
from support.imagenet import SOLUTION, SYNSET_LABELS, SYNSETS, TRAIN, VALIDATION, write

import hpcflow
from hpcflow import tfrecord_files
from hpcflow.worker.format import data_sets, shards

DATA = Path("data")


def stored(folder, split):
    """Each image as its colour tells, if its label and its class's name agree with that."""
    found = []
    for path in Path(folder, split).iterdir():
        for place in shards.places(path):
            features = tfrecord_files.features_of(shards.read(path, place))
            image = Image.open(io.BytesIO(features["image/encoded"]))
            found.append(imagenet.recognised(image.getpixel((20, 20))))
            assert (image.format, features["image/class/label"]) == ("JPEG", found[-1][1] + 1)
            assert features["image/class/synset"].decode() == SYNSETS[found[-1][1]]
    return sorted(found)


def converted(cli, *words):
    result = cli("data", "tfrecords", *words, "--out", "records")
    assert result.stdout == f"{Path('records').absolute()}\n", result.stderr
    assert (stored("records", "train"), stored("records", "validation")) == (TRAIN, sorted(VALIDATION))
    return result.stderr


@pytest.mark.parametrize("layout", imagenet.LAYOUTS)
def test_each_layout_gives_its_own_images_with_their_labels(cli, layout):
    said = converted(cli, imagenet.LAYOUTS[layout](DATA))
    assert "12 training images of 3 classes, and 5 validation images from " in said
    source = {"ilsvrc": "synset_labels.txt", "kaggle": "LOC_val_solution.csv", "tfds": "validation split"}
    source |= {"standard records": "validation-00000-of-00008", "ilsvrc, sorted": "class folders"}
    assert (source.get(layout) or source.get(layout.split(",")[0], "class folders")) in said
    assert json.loads(Path("records/dataset.json").read_text())["classes"] == SYNSETS


def test_a_made_up_split_is_called_that_also_by_the_job_that_reads_it(cli):
    imagenet.put(DATA / "train", TRAIN, by_class=True), imagenet.put(DATA / "test", imagenet.TEST, by_class=False)
    origin = "held out of the training images (25% of each class); not used: test/"
    assert f"and 3 validation images {origin}" in cli("data", "tfrecords", DATA, "--validation", "0.25").stderr
    assert shards.find(Path("data-tfrecords")).origin.endswith(origin)


def test_labels_may_lie_anywhere_when_the_data_is_not_yours_to_write_to(cli):
    imagenet.ilsvrc(DATA, labels="../validation_labels.txt")
    assert "labelled by validation_labels.txt" in converted(cli, DATA, "--labels", "validation_labels.txt")


def quoted(text):
    return "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Synset_Labels.TXT", "\ufeff" + SYNSET_LABELS.replace("\n", " \r\n") + "\r\n"),
        ("synset_labels.txt", quoted(SYNSET_LABELS).replace("\n", "\r").strip()),
        ("LOC_val_solution.csv", "\ufeffLabels;\r\n;\r\n" + SOLUTION.replace(",", ";").replace("\n", "\r\n") + ";\r\n"),
        ("loc_val_solution.csv", quoted(SOLUTION.replace("ImageId", "image_id"))),
        (
            "LOC_val_solution.csv",
            "".join("\t".join(["0", *row.split(",")[::-1]]) + "\n" for row in SOLUTION.splitlines()),
        ),
    ],
    ids=["windows", "quoted lines", "a spreadsheet's", "quoted cells", "other columns"],
)
def test_labels_as_people_save_them_are_the_same_labels(cli, name, text):
    (imagenet.ilsvrc(DATA) / "synset_labels.txt").unlink()
    write(DATA / name, text)
    converted(cli, DATA)


def relabelled(text, name="synset_labels.txt"):
    def change():
        (DATA / "synset_labels.txt").unlink()
        write(DATA / name, text)

    return change


def without_labels(then=lambda: None):
    return lambda: ((DATA / "synset_labels.txt").unlink(), then())


def packed_validation():
    imagenet.pack(DATA / "ILSVRC2012_img_val.tar", DATA / "validation")


def packed_class():
    imagenet.pack(DATA / f"train/{SYNSETS[1]}.tar", DATA / "train" / SYNSETS[1])
    (DATA / "train" / SYNSETS[1]).rmdir()


def moved(number, name):
    return lambda: (DATA / "validation" / imagenet.name_of(*VALIDATION[number])).rename(write(DATA / name, b""))


def unpadded():
    for number, name in enumerate([8, 9, 10, 11, 12]):
        moved(number, f"validation/val_{name}.JPEG")()


def classes_beside_validation():
    for synset in SYNSETS:
        (DATA / "train" / synset).rename(DATA / synset)
    shutil.rmtree(DATA / "train")


GROUND_TRUTH = "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt"
CSV = "LOC_val_solution.csv"
FAULTS = {
    "no file with their labels": without_labels(),
    "the devkit's ground truth cannot be used": relabelled("3\n1\n2\n2\n3\n", GROUND_TRUTH),
    "may not follow the order of the folders": relabelled("3\n1\n2\n2\n3\n"),
    "has 4 labels for 5 validation images": relabelled(SYNSET_LABELS[10:]),
    "has 5 labels for 4 validation images": moved(2, "gone"),
    "line 1: 'Synset' is not a class": relabelled(f"Synset\n{SYNSET_LABELS}"),
    "line 2: 'n99999999' is not a class": relabelled(SYNSET_LABELS.replace(SYNSETS[0], "n99999999")),
    "is not UTF-8 text": relabelled(SYNSET_LABELS.encode("utf-16")),
    "00000001 (1).JPEG and ILSVRC2012_val_00000001.JPEG": moved(3, "validation/ILSVRC2012_val_00000001 (1).JPEG"),
    "val_12.JPEG and val_8.JPEG is unclear": unpadded,
    f"but the class {SYNSETS[0]} in its folder": moved(0, f"validation/{SYNSETS[0]}/ILSVRC2012_val_00000001.JPEG"),
    f"but the class {SYNSETS[1]} in": lambda: write(DATA / CSV, SOLUTION.replace(SYNSETS[0], SYNSETS[1])),
    "and none for ILSVRC2012_val_00000002.JPEG": relabelled(SOLUTION.replace("00000002", "00000009"), CSV),
    "the image of line 7 is missing": relabelled(f"{SOLUTION}ILSVRC2012_val_00000006,{SYNSETS[0]} 1 2 3 4\n", CSV),
    "line 7: an image has several classes": relabelled(f"{SOLUTION}ILSVRC2012_val_00000001,{SYNSETS[0]} 1 2 3 4", CSV),
    "line 7: an image has no class": relabelled(f"{SOLUTION}ILSVRC2012_val_00000006,\n", CSV),
    "ImageId or PredictionString is missing": relabelled(SOLUTION.partition("\n")[2], CSV),
    "the validation images are packed": packed_validation,
    "labels validation images, but": lambda: shutil.rmtree(DATA / "validation"),
    "1 of the classes are still packed": packed_class,
    "validation seems to contain validation images": without_labels(classes_beside_validation),
}


@pytest.mark.parametrize("said", FAULTS)
def test_no_split_is_made_up_and_no_label_guessed(cli, said):
    imagenet.ilsvrc(DATA)
    FAULTS[said]()
    for words in ("data", "tfrecords"), ("run", "resnet50", "--data"), ("run", "finetune", "--data"):
        result = cli(*words, DATA)
        assert (result.returncode, said in result.stderr, "fix: " in result.stderr) == (2, True, True), result.stderr
    assert os.listdir() == ["data"]


@pytest.mark.parametrize("fault", [packed_class, packed_validation])
def test_the_command_that_a_refusal_gives_unpacks_the_data(cli, fault):
    imagenet.ilsvrc(DATA)
    fault()
    command = cli("data", "tfrecords", DATA).stderr.partition("run: ")[2]
    subprocess.run(["bash", "-ec", command], cwd=DATA / "train", check=True)
    converted(cli, DATA)


@pytest.mark.parametrize(("make", "below"), [(imagenet.ilsvrc, ""), (imagenet.kaggle, "ILSVRC/Data/CLS-LOC")])
def test_the_training_folder_alone_is_refused_when_validation_images_lie_beside_it(cli, make, below):
    root = (make(DATA) / below).absolute()
    assert f"name the folder that contains both, {root}\n" in cli("data", "tfrecords", root / "train").stderr


def test_classes_may_be_called_train_test_and_valid(cli):
    for names in ("bus", "train", "test"), ("valid", "invalid"):
        for name in names:
            imagenet.put(Path(names[0], name), TRAIN[:4], by_class=False)
        assert [folder.name for folder in data_sets.find(Path(names[0])).folders] == sorted(names)


VERSION = DATA / "imagenet2012/5.1.0"
TRAIN_FILE = VERSION / "imagenet2012-train.tfrecord-00001-of-00002"
OF_TFDS = {
    "several data sets or versions": lambda: imagenet.tfds(DATA, "5.0.0"),
    "has 1 of the 2 files": TRAIN_FILE.unlink,
    "do not match its dataset_info.json": lambda: write(TRAIN_FILE, b""),
    "no files of the validation split": (VERSION / "imagenet2012-validation.tfrecord-00000-of-00001").unlink,
    "has 2 names for 3 classes": lambda: write(VERSION / "label.labels.txt", "a\nb\n"),
    "as array_record": lambda: TRAIN_FILE.rename(str(TRAIN_FILE).replace("tfrecord", "array_record")),
    "have no feature label": lambda: write(
        VERSION / "imagenet2012-train.tfrecord-00000-of-00002", tfrecord_files.record({"image": b""})
    ),
}


@pytest.mark.parametrize("said", OF_TFDS)
def test_records_of_tensorflow_datasets_that_cannot_work_are_refused_before_the_queue(cli, said):
    imagenet.tfds(DATA), imagenet.tfds(DATA, "5.2.0.incompleteAB12CD")
    OF_TFDS[said]()
    result = cli("run", "resnet50", "--data", DATA)
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr


def test_the_check_before_submission_lists_no_class_of_training_images(monkeypatch):
    for number in range(300):
        write(DATA / "ILSVRC/Data/CLS-LOC/train" / SYNSETS[number % 3] / f"more_{number}.JPEG", b"")
    imagenet.kaggle(DATA)
    touched, scandir = [], os.scandir

    class Counting:
        def __init__(self, path):
            self.entries = scandir(path)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.entries.close()

        def __iter__(self):
            return self

        def __next__(self):
            touched.append(next(self.entries))
            return touched[-1]

    monkeypatch.setattr(os, "scandir", Counting)
    assert len(data_sets.find(DATA / "ILSVRC/Data/CLS-LOC", records_first=True).validation) == 5
    assert 3 <= sum("more_" in entry.name for entry in touched) < 100


@pytest.mark.parametrize("workload", ["resnet50", "finetune"])
def test_labels_above_the_data_are_bound_into_a_container_and_sent_to_a_cloud(workload):
    labels = str((imagenet.kaggle(DATA) / CSV).absolute())
    words = ["--data", DATA / "ILSVRC/Data"]
    in_an_image = hpcflow.render(workload, words, image="docker://tensorflow/tensorflow:2.15.0", engine="tf")
    (binds,) = [line for line in (in_an_image.path / "job.txt").read_text().splitlines() if "HPCFLOW_BINDS=" in line]
    assert labels in binds
    plan = json.loads((hpcflow.render(workload, words, cluster="ovh").path / "plan.json").read_text())
    assert (plan["mounts"]["labels"], plan["arguments"][-2:]) == (labels, ["--labels", "mounted/labels"])
    assert "--labels" not in (hpcflow.render(workload, ["--data", DATA]).path / "job.txt").read_text()
