"""Tracebacks as Python, its tools and the launchers around it print them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.logs import TRAINING, raised, why

SCRIPT = """\
import json
def settings():
    return json.loads("{")
settings()
"""


def printed_by(code):
    Path("fit.py").write_text(code)
    return subprocess.run(
        [sys.executable, "fit.py"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


@pytest.mark.parametrize(
    ("prefix", "worker"),
    [
        ("", None),
        ("        ", None),
        ("[rank3]: ", 3),
        ("Tue Mar  4 09:12:{n} 2025[3]<stderr>:", 3),
        ("2025-03-04 09:12:31,{n} - trainer - ERROR - ", None),
        ("(Trainer pid=41{n}) ", None),
        ("E   ", None),
        ("tile_job.7 / err » ", None),
    ],
)
def test_the_users_own_line_is_shown_behind_any_prefix(prefix, worker):
    lines = printed_by(SCRIPT).splitlines(keepends=True)
    found = why("".join(prefix.format(n=n) + line for n, line in enumerate(lines, 8)))
    assert (found.cause, found.worker) == ("python-exception", worker)
    assert found.message.startswith("the code raised an exception: json.decoder.JSONDecodeError: Expecting")
    assert found.evidence[0].endswith('fit.py", line 3, in settings')
    assert found.evidence[1].endswith('return json.loads("{")')


IPYTHON = """\
KeyError                                  Traceback (most recent call last)
Cell In[4], line 2
      1 options = {"loss": 0.5}
----> 2 rate = options["lr"]

KeyError: 'lr'
"""
PYTEST = """\
fit.py:2: in main
    rate = options["lr"]
E   KeyError: 'lr'
"""


@pytest.mark.parametrize(
    "log",
    [
        lambda: IPYTHON,
        lambda: PYTEST,
        lambda: printed_by('import rich.traceback\nrich.traceback.install()\noptions = {}\nrate = options["lr"]\n'),
        lambda: json.dumps({"level": "error", "text": raised("KeyError: 'lr'", "rate = options[key]")}),
        lambda: "".join(line.lstrip() for line in raised("KeyError: 'lr'", "rate = options[key]").splitlines(True)),
    ],
    ids=["ipython", "pytest", "rich", "json", "unindented"],
)
def test_other_forms_of_traceback_are_read(log):
    found = why(log())
    assert (found.cause, found.message) == ("python-exception", "the code raised an exception: KeyError: 'lr'")
    assert "rate = options[" in found.evidence[1]


def test_the_lines_of_two_ranks_are_told_apart():
    ours = raised("_queue.Empty", "batches.get_nowait()", "1: ").splitlines(keepends=True)
    theirs = raised("UnknownError: Horovod has been shut down.", "fit()", "0: ").splitlines(keepends=True)
    found = why("".join(line for pair in zip(theirs, ours, strict=True) for line in pair))
    assert (found.worker, found.evidence[1:]) == (1, ("1:     batches.get_nowait()", "1: _queue.Empty"))


def test_a_chain_shows_its_first_exception_and_its_last():
    found = why(printed_by("try:\n    {}['lr']\nexcept KeyError as failure:\n    raise ValueError('bad') from failure"))
    assert found.message == "the code raised an exception: KeyError: 'lr', which led to ValueError: bad"


def test_the_particular_cause_in_a_chain_beats_the_general_one():
    code = "try:\n    open('tiles.npy')\nexcept OSError:\n    raise RuntimeError('no data')"
    assert why(printed_by(code)).cause == "file-not-found"


def test_a_file_that_a_failed_step_never_wrote_is_not_the_cause():
    assert why(printed_by("1 / 0") + printed_by("open('model.keras')")).cause == "python-exception"


IN_USER_CODE = """\

    File "/env/lib/python3.9/site-packages/keras/engine/training.py", line 1021, in train_function  *
        return step_function(self, iterator)

    ValueError: Exception encountered when calling layer "head" (type Dense).

    Shapes (None, 1) and (None, 10) are incompatible
"""
IN_A_GRAPH = """\

Detected at node 'head/MatMul' defined at (most recent call last):
    File "t.py", line 9, in <module>
      main()
Node: 'head/MatMul'
2 root error(s) found.
Shapes (None, 1) and (None, 10) are incompatible
\t [[{{node head/MatMul}}]] [Op:__inference_train_function_7]
"""


@pytest.mark.parametrize(
    "log",
    [raised("ValueError: in user code:") + IN_USER_CODE, raised("ValueError: Graph execution error:") + IN_A_GRAPH],
)
def test_the_real_exception_is_taken_out_of_tensorflows_wrapper(log):
    found = why(log)
    assert found.message == "the code raised an exception: ValueError: Shapes (None, 1) and (None, 10) are incompatible"
    assert found.evidence[0].endswith('File "t.py", line 9, in <module>')


def test_a_missing_tensorboard_is_named_inside_its_wrapper():
    inner = "\n    TBNotInstalledError: TensorBoard is not installed, missing implementation for tf.summary.scalar.\n"
    found = why(raised("tensorflow.python.autograph.impl.api.StagingError: in user code:") + inner)
    assert found.cause == "python-import-error" and "pip install tensorboard" in found.fix


def test_the_source_in_a_traceback_is_no_message():
    found = why(raised("NameError: name 'full' is not defined", "if full: print('No space left on device')"))
    assert found.cause == "python-exception"


def test_a_package_that_fails_as_it_is_imported_is_not_the_users_fault():
    Path("site-packages").mkdir()
    Path("site-packages/tiler.py").write_text("None.shape")
    assert why(printed_by("import sys\nsys.path.append('site-packages')\nimport tiler")).cause == "python-import-error"


@pytest.mark.parametrize(
    "code",
    [
        "class Pool:\n    def __del__(self): open('gone')\npool = Pool()",
        "import atexit\natexit.register(lambda: 1 / 0)",
    ],
)
def test_an_exception_that_python_ignores_at_exit_is_no_failure(code):
    said = printed_by(code)
    assert "Traceback" in said and why(TRAINING + said).cause == "none"


@pytest.mark.parametrize("before", [2**18 - 60, 2**18 - 90])
def test_a_traceback_is_whole_wherever_it_falls_in_a_long_log(before):
    found = why("." * before + "\n" + raised("_queue.Empty"))
    assert (found.cause, len(found.evidence), found.place) == ("python-exception", 3, "job.out, line 5")


def test_the_last_traceback_is_found_after_very_many_that_were_survived():
    found = why((raised("ValueError: skipped a tile") + TRAINING) * 80_000 + raised("_queue.Empty"))
    assert found.evidence[-1] == "_queue.Empty"
