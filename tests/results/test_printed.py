"""Lines as people print them."""

import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcflow.results.printed import from_output
from hpcflow.results.printed_line import Reader


def read(text, is_stderr=False):
    Path("output").write_bytes(text.encode())
    return [reading.values for reading in from_output(Path("output"), is_stderr)]


@pytest.mark.parametrize(
    ("line", "figures"),
    [
        ("Epoch: 0001 cost= 1.18", {"epoch": 1, "cost": 1.18}),
        ("epoch=2 loss=1e-3, lr=.5 file=a.5 v=1.2.3\r", {"epoch": 2, "loss": 0.001, "lr": 0.5}),
        ("Epoch 1 train loss: 0.25, val loss: 0.75", {"epoch": 1, "train_loss": 0.25, "val_loss": 0.75}),
        ("Epoch [3/9] | Train/Valid Acc: 0.9/0.8", {"epoch": 3, "train_acc": 0.9, "valid_acc": 0.8}),
        (
            "epoch 2 | train: loss 0.2 acc 0.9 | val: loss 0.3 acc 0.8",
            {"epoch": 2, "loss": 0.2, "acc": 0.9, "val_loss": 0.3, "val_acc": 0.8},
        ),
        ("[validation] epoch 4, loss: 0.5", {"epoch": 4, "validation_loss": 0.5}),
        ("Step 7: Generator Loss: 3.5, Critic Loss: -1.9", {"step": 7, "generator_loss": 3.5, "critic_loss": -1.9}),
        ("Cost after epoch 5: 0.3", {"epoch": 5, "cost": 0.3}),
        ("step    10 | loss 1.5 | lr 8.3e-07 | dt: 15.2ms", {"step": 10, "loss": 1.5, "lr": 8.3e-07}),
        ("Test accuracy: 95.2%", {"test_accuracy": 0.952}),
        ("Top-1 accuracy: 71.5 %, Top 5 accuracy: 90%", {"top1_accuracy": 0.715, "top5_accuracy": 0.9}),
        ("class 3 accuracy: 0.5", {"class_3_accuracy": 0.5}),
        ("Epoch 1 loss: 1,234.5", {"epoch": 1, "loss": 1234.5}),
        ("Epoch 1 loss: -inf", {"epoch": 1, "loss": -math.inf}),
        ("loss: tf.Tensor(0.25, shape=(), dtype=float32)", {"loss": 0.25}),
        ("{'loss': 0.5, 'eval_f1': 0.75, 'epoch': 0.12}", {"loss": 0.5, "eval_f1": 0.75}),
        ("2031-02-03 04:05:06,789 - trainer - INFO - Epoch 3 time=4.5s", {"epoch": 3, "time": 4.5}),
        ("[1,0]<stdout>:rank 0 loss=0.5", {"loss": 0.5}),
        ("Best epoch: 7, loss: 0.3", {}),
        ("Img/sec per GPU: 245.3 +-3.1", {"examples_per_second_per_device": 245.3}),
        ("Iter #2: 245.3 img/sec per GPU", {"step": 2, "examples_per_second_per_device": 245.3}),
        ("Total img/sec on 4 GPU(s): 980.1 +-12.4", {"total_examples_per_second": 980.1}),
        (
            "step 5, loss = 2.3 (51.5 examples/sec; 0.5 sec/batch)",
            {"step": 5, "loss": 2.3, "examples_per_second": 51.5},
        ),
        (
            "INFO:tensorflow:Saving dict for global step 9: accuracy = 0.9, global_step = 9, loss = 0.2",
            {"step": 9, "eval_accuracy": 0.9, "eval_loss": 0.2},
        ),
    ],
)
def test_a_line_gives_its_figures(line, figures):
    assert read(line) == [figures] * bool(figures)


@pytest.mark.parametrize(
    "line",
    [
        "loss: 1,234",
        "loss: 0,25",
        "Epoch 1 loss: 0.2, loss: 0.3",
        "accuracy: 97/100",
        "params=1.2M",
        "Started at 12:30 on port: 80 today",
        "Epoch 2: val_loss improved from 0.5 to 0.4, saving model",
        "2031-02-03 04:05:06.7: W tensorflow/core/x.cc:12] step=3 errno=2",
        "ValueError: expected loss=1.0",
        "dense/kernel:0",
    ],
)
def test_what_is_ambiguous_or_no_metric_is_left_out(line):
    assert read(line) == []


def test_a_bare_loss_after_a_held_out_figure_may_be_either_and_is_left_out():
    assert read("Epoch 1 | Valid. Acc.: 33.5% | Loss: 1.7") == [{"epoch": 1, "valid_acc": 0.335}]


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        (
            "Epoch 3/5\n 1/9 [>..] - ETA: 5s - loss: 9.0\b\b\r9/9 [===] - 1s 2ms/step - loss: 0.5 - val_loss: 0.6\n"
            "Epoch 3: early stopping\nRestoring model weights from the end of the best epoch: 1.\n"
            "2/2 [===] - 0s - loss: 0.7\n",
            [{"epoch": 3, "loss": 0.5, "val_loss": 0.6}, {"test_loss": 0.7}],
        ),
        (
            "Epoch 1/1\n\x1b[1m9/9\x1b[0m \x1b[32m━━\x1b[0m 0s 2ms/step - accuracy: 0.8\nEpoch 1: saving model to a\n"
            "9/9 ━━ 1s 2ms/step - accuracy: 0.9\n9/9 ━━ 1s 2ms/step - accuracy: 0.95\n",
            [{"epoch": 1, "accuracy": 0.8}, {"epoch": 1, "accuracy": 0.9}, {"test_accuracy": 0.95}],
        ),
        (
            "Epoch 1/2\n5/9 ━━ 1s 2ms/step - loss: 0.5\nEpoch 2/2\n1/9 [>..] - ETA: 5s - loss: 0.1",
            [{"epoch": 1, "loss": 0.5}, {"loss": 0.1}],
        ),
        ("Epoch 2/2\n - 3s - loss: 0.5 - acc: 0.7\n", [{"epoch": 2, "loss": 0.5, "acc": 0.7}]),
        ("Epoch 2/2\n85/85 - 2s - loss: 0.5 - 2s/epoch - 3ms/step\n", [{"epoch": 2, "loss": 0.5}]),
        ("Train on 90 samples\n90/90 [===] - 2s 3us/sample - loss: 0.5\n", [{"epoch": 1, "loss": 0.5}]),
        (
            "Epoch 1\ntrain loss: 0.9\nval loss: 0.8\nEpoch 2\ntrain loss: 0.7\nval loss: 0.6\nTest accuracy: 0.5\n",
            [
                *({"epoch": 1, "train_loss": 0.9}, {"epoch": 1, "val_loss": 0.8}),
                *({"epoch": 2, "train_loss": 0.7}, {"epoch": 2, "val_loss": 0.6}),
                {"test_accuracy": 0.5},
            ],
        ),
    ],
)
def test_figures_belong_to_the_epoch_that_was_announced_and_a_final_test_does_not(text, figures):
    assert read(text) == figures


def test_on_stderr_only_lines_with_an_epoch_or_a_step_count():
    text = "E0000 cuda_driver.cc:1] errno=2\nbatch_size=8\nINFO:tensorflow:loss = 2.5, step = 100 (0.2 sec)\n"
    text += '  File "a.py", line 1, in <module>\n    log(epoch=1, loss=0.5)\n'
    assert read(text, is_stderr=True) == [{"step": 100, "loss": 2.5}]


@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.integers(0, 9)] * 3, st.integers(10, 99)), max_size=6))
def test_a_kind_of_line_that_is_remembered_reads_as_if_it_were_new(numbers):
    reader = Reader()
    for form in ("Epoch {} top{} acc: 0.{}{}", "step {} class {} loss={}.{}", "epoch {} top-{} acc {}.{}%"):
        for line in (form.format(*own) for own in numbers):
            assert reader.figures(line) == Reader().figures(line)


@pytest.mark.parametrize("is_stderr", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        "hpcflow: this fit continues (epochs done: 4; steps of the next epoch: 130)",
        "hpcflow: this fit goes on (epochs done: 4; steps of the next epoch: 130)",
        "[1,0]<stdout>:hpcflow: worker 0 stopped at step 5, code=3",
        " 40%|####      | hpcflow: worker 0 stopped at step 5, code=3",
        "warning: at step 3, batch_size=32 is too small\n  fix: from epoch 2, use batch_size=64",
        "error: at step 3, batch_size=32 is too small\n  fix: use batch_size=64",
        "[3/9] failed: a.png -> step 2 needs size=4 (worker 0)",
    ],
)
def test_hpcflows_own_messages_are_no_metrics(message, is_stderr):
    assert read(f"{message}\nstep 7 loss=0.5\n", is_stderr) == [{"step": 7, "loss": 0.5}]


def test_a_scripts_own_error_rate_is_a_metric():
    assert read("error: 0.25\n") == [{"error": 0.25}]
