import math

import pytest
from support.fabricated import epochs, script, trained


@pytest.fixture
def sweep(cli):
    """Point 0 looks best until it diverges. Point 1 overfits after the best epoch of all, and point 3 never ran."""
    made = script("sweep", grid={"lr": [10, 1, 0.1, 0.01]})
    trained(made.runs[0], epochs(val_loss=[0.1, math.nan], val_acc=[0.99, 0.1], gap=[1, 2]))
    trained(
        made.runs[1], [*epochs(val_loss=[0.9, 0.2, 0.8], val_acc=[0.5, 0.7, 0.6], gap=[3, 4, 5]), {"test_acc": 0.6}]
    )
    trained(
        made.runs[2], [*epochs(val_loss=[0.9, 0.5, 0.3], val_acc=[0.5, 0.6, 0.8], gap=[6, 7, 8]), {"test_acc": 0.7}]
    )
    return made


def test_points_are_ranked_at_their_best_epoch_and_a_diverged_one_comes_last(sweep, cli):
    rows = cli("summary", "sweep", "--best", "val_loss", "--format", "json").json()
    assert [[row[name] for name in ("rank", "lr", "folder", "epoch", "val_loss", "val_acc")] for row in rows] == [
        [1, 1, "sweep/point_1", 2, 0.2, 0.7],
        [2, 0.1, "sweep/point_2", 3, 0.3, 0.8],
        [3, 0.01, "sweep/point_3", None, None, None],
        [4, 10, "sweep/point_0", 1, 0.1, 0.99],
    ]
    assert [(row["ranked_by"], row["diverged"]) for row in rows[2:]] == [
        ("lowest val_loss", False),
        ("lowest val_loss", True),
    ]
    table = cli("summary", "sweep", "--best", "val_loss").stdout
    assert "the lowest val_loss, at each run's best epoch" in table
    assert "sweep/point_3: it has no finite val_loss" in table


@pytest.mark.parametrize(
    ("best", "direction", "first", "said"),
    [
        ("Val Acc", None, "point_2", "highest val_acc"),
        ("val_acc", "min", "point_1", "lowest val_acc"),
        ("gap", "max", "point_2", "highest gap"),
        ("test_acc", None, "point_2", "highest test_acc"),
    ],
)
def test_the_direction_follows_the_name_or_the_user(sweep, best, direction, first, said):
    assert sweep.summary(best=best, direction=direction).loc[0, ["run", "ranked_by"]].tolist() == [first, said]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--best gap", "add --direction min or --direction max"),
        ("--best val_los", "did you mean val_loss?"),
        ("--best val_loss --by epoch", "leave out --by"),
        ("--direction max", "--best METRIC"),
    ],
)
def test_what_cannot_be_ranked_says_why(sweep, cli, words, said):
    result = cli("summary", "sweep", *words.split())
    assert (result.returncode, said in result.stderr, result.stdout) == (2, True, "")
