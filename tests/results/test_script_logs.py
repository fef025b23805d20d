from pathlib import Path

import pytest

from hpcflow.results.script_logs import records_of


@pytest.mark.parametrize(
    ("text", "records"),
    [
        ("Epoch: 0001 cost= 1.18\nDone!\nAccuracy: 0.889", [{"epoch": 1, "cost": 1.18}, {"accuracy": 0.889}]),
        ("epoch=2 loss=1e-3, lr=.5 file=a.5 v=1.2.3\r\n", [{"epoch": 2, "loss": 0.001, "lr": 0.5}]),
        (
            "Epoch 3/5\n 1/9 [>..] - ETA: 5s - loss: 9.0\b\b\r9/9 [===] - 1s 2ms/step - loss: 0.5 - val_loss: 0.6\n"
            "2/2 [===] - 0s - loss: 0.7\n",
            [{"epoch": 3, "loss": 0.5, "val_loss": 0.6}, {"test_loss": 0.7}],
        ),
        (
            "Epoch 1/1\n\x1b[1m9/9\x1b[0m \x1b[32m━━\x1b[0m 1s 2ms/step - accuracy: 0.9\n",
            [{"epoch": 1, "accuracy": 0.9}],
        ),
        ("Started at 12:30 on port: 80 today\nTest accuracy: 97.5%\n", [{"test_accuracy": 97.5}]),
    ],
)
def test_printed_lines_become_metrics(text, records):
    Path("stdout").write_bytes(text.encode())
    Path("stderr").write_text("E0000 cuda_driver.cc:1] errno=2\n")
    assert records_of(Path()) == records


def test_a_csv_log_is_believed_before_printed_lines_and_a_broken_event_file_does_no_harm():
    Path("stdout").write_text("loss=9\n")
    Path("events.out.tfevents.1").write_bytes(b"\x05" + bytes(11) + b"\xff" * 9)
    Path("log.csv").write_text("epoch;loss;val_loss\r\n0;0.5;NA\r\n")
    assert records_of(Path()) == [{"epoch": 1, "loss": 0.5}]
