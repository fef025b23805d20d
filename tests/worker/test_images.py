import io
import json
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support import pictures

from hpcflow.worker.format import image_sets, shards
from hpcflow.worker.format.problem import Problem

# TensorFlow tests each record's checksums.
READ = """
import json, sys
import tensorflow as tf
examples = [tf.train.Example.FromString(one.numpy()).features.feature for one in tf.data.TFRecordDataset(sys.argv[1:])]
print(json.dumps([(e["image/class/label"].int64_list.value[0], e["image/encoded"].bytes_list.value[0].hex())
                  for e in examples]))
"""


def test_a_folder_as_people_keep_it_becomes_tfrecords(cli, worker_environment):
    folder = pictures.digits(Path("digits"), classes=2, each=10)
    for name in (".DS_Store", "0/._0-1.JPG", "0/Thumbs.db", "0/notes.txt", "1/cut.jpg"):
        (folder / name).write_bytes(b"\xff\xd8\xff")
    (folder / "1/more").mkdir()
    Image.new("CMYK", (40, 30)).save(folder / "1/more/print.jpeg")
    result = cli("data", "tfrecords", "digits/", "--shards", "3")
    assert "1 image(s) cannot be read" in result.stderr
    found = shards.find(Path(result.stdout.strip()))
    assert (len(found.train), found.classes) == (3, ["0", "1"])
    assert sum(map(shards.count_records, found.train)) == found.examples
    stored = json.loads(
        subprocess.check_output([worker_environment / "bin/python", "-c", READ, *found.train, *found.validation])
    )
    assert sorted(label for label, _ in stored) == [1] * 10 + [2] * 11
    assert {Image.open(io.BytesIO(bytes.fromhex(jpeg))).mode for _, jpeg in stored} == {"RGB"}
    assert cli("data", "tfrecords", "digits").returncode == 2


def test_a_split_that_is_there_is_kept():
    pictures.digits(Path("all/Train"), classes=3, each=4), pictures.digits(Path("all/val"), classes=2, each=1)
    classes = image_sets.listed(image_sets.layout_of(Path("all")), 0.5)
    assert (classes.names, len(classes.train), [label for _, label in classes.held_out]) == (
        ["0", "1", "2"],
        12,
        [0, 1],
    )


def test_missing_or_cut_shards_are_named():
    for name in ("train-00000-of-00002", "validation-00000-of-00001"):
        Path(name).write_bytes(b"\x09" + bytes(20))
    with pytest.raises(Problem, match="has 1 of the 2 files"):
        shards.find(Path())
    with pytest.raises(Problem, match="cut short"):
        shards.count_records(Path("train-00000-of-00002"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["resnet50"], "give either --data"),
        (["resnet50", "--data", "one"], "hpcflow data tfrecords"),
        (["resnet50", "--synthetic", "--dtype", "bf16", "--cluster", "owens"], "needs TensorFlow 2.4"),
        (["resnet50", "--data", "two", "--stage"], "--stage copies only TFRecords"),
        (["resnet50", "--data", "three", "--classes", "2"], "has 3 classes, but --classes is 2"),
        (["finetune", "--data", "one"], "has images of 1 class"),
        (["finetune", "--data", "two", "--weights", "two/0/0-0.png"], "cannot read"),
    ],
)
def test_a_workload_that_cannot_work_is_refused_before_anything_is_written(cli, words, said):
    pictures.digits(Path("one"), 1, 2), pictures.digits(Path("two"), 2, 2), pictures.digits(Path("three"), 3, 1)
    result = cli("run", *words)
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr
    assert not Path("hpcflow-runs").exists()
