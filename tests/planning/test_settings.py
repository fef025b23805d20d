from pathlib import Path

import pytest

from hpcflow.findings import InputError
from hpcflow.planning import points

CLEAN = "lr,batch-size\n0.1,64\n0.01,\n"


def read(text):
    Path("s.csv").write_bytes(text.encode())
    return points.read_table(Path("s.csv"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Sweep,\n\nmade on 1 May, by me\n" + CLEAN + ",\n\n",
        ',"--lr", batch-size ,\n,0.1, 64,\n,0.01,,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert read(text) == [{"lr": "0.1", "batch-size": "64"}, {"lr": "0.01", "batch-size": ""}]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("lr;n\n0,1;2\n", "line 2: '0,1' may be a number or a list"),
        ('lr,n\n1,2\n1,"2,048"\n', "line 3: '2,048' may be"),
        ("lr,n\n#DIV/0!,2\n1,2\n", "line 2: '#DIV/0!' is a spreadsheet error"),
        ("lr,n\n-,(images)\n1,2\n", "line 2: '-' is not a number"),
        ("0.1,64\n0.2,32\n", "no line of option names"),
        ("lr,lr\n1,2\n", "two columns"),
        ("lr,n\n1,2\n1,2,3\n", "line 3"),
        ("lr,n\n1,2\n1\n", "line 3"),
        ("", "no line of option names"),
    ],
)
def test_an_unclear_table_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        read(text)


def test_rows_are_crossed_with_the_grid_and_become_arguments():
    crossed = points.points(read(CLEAN), points.parse_grid(["shift=-1, 2"]))
    assert len(crossed) == 4
    assert points.with_point((), crossed[2], False) == ("--lr", "0.01", "--shift=-1")


def test_too_many_points_are_refused_before_they_are_made():
    with pytest.raises(InputError, match="limit is 1,000"):
        points.points([], dict.fromkeys("abcdefghij", range(10)))
