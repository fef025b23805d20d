"""Verdicts and fixes for official wheels. The expected answers are model-labelled, from the rules' sources."""

import csv
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import hpcflow
from hpcflow.compat import tables


def check(line):
    return hpcflow.check_cuda(**dict(word.split("=", 1) for word in shlex.split(line)))


def parts(report, severity):
    return {found.part for found in report.findings if found.severity == severity}


@pytest.mark.parametrize(
    ("line", "part", "fix"),
    [
        ("tensorflow=1.9.0 cuda=9.2", "cuda", "use CUDA 9.0"),
        ("tensorflow=2.0 cuda=10.1 driver=410.48", "cuda", "use CUDA 10.0"),
        ("tensorflow=2.4 cuda=11.1", "cuda", "use CUDA 11.0"),
        ("tensorflow=2.10 cuda=12.0 cudnn=8.9", "cuda", "use CUDA 11.2 (and the cuDNN build for that CUDA)"),
        ("tensorflow=2.22 cuda=13.0", "cuda", "tensorflow[and-cuda]==2.22.*"),
        ("tensorflow=1.0 cuda=7.5", "cuda", "use CUDA 8.0"),
        ("tensorflow=tensorflow-cpu==2.15.1 cuda=12.2", "cuda", "pip install 'tensorflow==2.15.1'"),
        ("tensorflow=tensorflow==1.14.0", "cuda", "pip install 'tensorflow-gpu==1.14.0'"),
        ("tensorflow=tensorflow-gpu==2.12.0", "cuda", "pip uninstall tensorflow-gpu"),
        ("tensorflow=tensorflow[and-cuda]==2.13.1", "cuda", "pip install"),
        ("tensorflow=1.6 cudnn=7.1.2", "cudnn", "use cuDNN 7.0"),
        ("tensorflow=1.11 cudnn=7.1.4", "cudnn", "use cuDNN 7.2"),
        ("tensorflow=1.15 cudnn=7.4", "cudnn", "use cuDNN 7.6"),
        ("tensorflow=2.17 cudnn=9.1", "cudnn", "use cuDNN 8.9"),
        ("tensorflow=2.22 cudnn=9.3", "cudnn", "use cuDNN 9.10"),
        ("tensorflow=2.15 driver=470.82", "driver", "tensorflow==2.14.*"),
        ("tensorflow=tensorflow[and-cuda]==2.16.2 driver=470 cuda=11.4", "driver", "tensorflow[and-cuda]==2.14.*"),
        ("tensorflow=2.1 cuda=10.1 cudnn=7.6 driver=390.48", "driver", "driver to 418.39"),
        ("tensorflow=2.15 gpu=K80", "gpu", "tensorflow==2.14.*"),
        ("tensorflow=2.17 gpu='GTX 970'", "gpu", "tensorflow==2.16.*"),
        ("tensorflow=1.15 gpu=a100 cuda=10.0", "gpu", "tensorflow==2.4.*', then use CUDA 11.0"),
        ("tensorflow=2.20 gpu=rtx5090", "gpu", "no official wheel"),
        ("tensorflow=2.15 gpu='AMD Instinct MI100'", "gpu", "no official wheel"),
        ("tensorflow=2.15 python=3.12", "python", "use Python 3.11"),
        ("tensorflow=2.1 python=3.4", "python", "use Python 3.5"),
        ("tensorflow=2.19 horovod=0.28.1 keras=3.9", "horovod", "use Keras 2.19 (the package tf-keras"),
        ("tensorflow=2.19 horovod=0.28.1 keras=2.15", "horovod", "use Keras 2.19"),
        ("tensorflow=2.19 horovod=0.27", "horovod", "use Horovod 0.28.1"),
        ("tensorflow=2.15 horovod=0.28.1 keras=3.0", "horovod", "use Keras 2.15"),
        ("tensorflow=1.9 horovod=0.28.1", "horovod", "use Horovod 0.19.5"),
        ("tensorflow=2.10 horovod=0.22", "horovod", "use Horovod 0.28.1"),
        ("tensorflow=2.22[and-cuda] gpu=v100", "cudnn", "nvidia-cudnn-cu12<9.11"),
        ("tensorflow=2.20 cudnn=9.12 gpu=v100", "cudnn", "use cuDNN 9."),
        ("tensorflow=2.21[and-cuda] gpu=a100", "cuda", "LD_LIBRARY_PATH"),
        ("tensorflow=2.16.1[and-cuda]", "cuda", "use TensorFlow 2.16.2"),
        ("tensorflow=2.14.1[and-cuda] python=3.11", "python", "Python 3.10"),
        ("tensorflow=2.20 gpu=GH200", "gpu", "container"),
        ("tensorflow=2.15 gpu='A100 (Arm)'", "gpu", "container"),
        ("cuda=12.2 driver=470.82", "driver", "use CUDA 11.8"),
        ("gpu=a100 cuda=10.1", "cuda", "CUDA"),
    ],
)
def test_a_clash_is_blamed_on_its_part_and_comes_with_the_smallest_fix(line, part, fix):
    report = check(line)
    assert (report.works, parts(report, "error")) == (False, {part})
    assert all(fix in found.fix for found in report.findings if found.severity == "error")


@pytest.mark.parametrize(
    ("line", "warnings"),
    [
        ("tensorflow=2.10 cuda=11.8 cudnn=8.9 driver=550.54 gpu=T4 python=3.10", set()),
        ("tensorflow=2.18 cudnn=9.10 gpu=P100", set()),
        ("tensorflow=1.9 cuda=9 cudnn=7.6", set()),
        ("tensorflow=tensorflow==1.15.0 python=2.7", set()),
        ("tensorflow=2.15 cuda=12.7 horovod=0.28.1 keras=2.15", set()),
        ("tensorflow=2.12 cuda=11.2", {"cuda"}),
        ("tensorflow=2.12 cudnn=8", {"cudnn"}),
        ("tensorflow=2.16.2[and-cuda] cuda=11.8 cudnn=7.6", {"cuda"}),
        ("tensorflow=2.22[and-cuda] gpu=t4", set()),
        ("tensorflow=2.18 driver=525.60.13", {"driver"}),
        ("tensorflow=2.12 gpu=h100", {"gpu"}),
        ("tensorflow=1.3 gpu=v100", {"gpu"}),
        ("tensorflow=2.4 horovod=0.21.0", {"horovod"}),
        ("tensorflow=2.22 horovod=0.28.1", {"horovod"}),
        ("tensorflow=2.16 horovod=0.28.1 keras=2.16", set()),
    ],
)
def test_what_works_passes_with_the_warnings_that_it_deserves(line, warnings):
    report = check(line)
    assert (report.works, parts(report, "warning")) == (True, warnings)


@pytest.mark.parametrize(
    "line",
    [
        "tensorflow=2.99 cuda=12.5 python=3.13",
        "tensorflow=3.0 cuda=9.0",
        "tensorflow=0.12",
        "tensorflow=2.22 cuda=14.0",
        "tensorflow=2.22 cudnn=10.0",
        "tensorflow=2.22 gpu='RTX 6090'",
        "tensorflow=2.20 gpu=sm_150",
        "tensorflow=2.22 gpu=rtx5090",
        "tensorflow=2.19 gpu=B200",
        "tensorflow=2.15 horovod=0.30",
        "tensorflow=2.99 horovod=0.28.1 keras=2.99",
        "gpu='RTX 6090'",
        "python=3.19",
    ],
)
def test_what_the_tables_do_not_reach_is_neither_yes_nor_no(line):
    assert check(line).works is None


def test_a_gpu_or_a_driver_alone_lists_the_releases_that_fit():
    def releases(line):
        fitting = [row["tensorflow"] for row in check(line).details["releases"]]
        return fitting[0], fitting[-1]

    assert releases("gpu=K80") == ("1.0", "2.14")
    assert releases("driver=418.67") == ("1.0", "2.3")
    assert releases("gpu=a100 driver=470.57") == ("2.4", "2.14")


def texts(numbers):
    return st.sampled_from(sorted({str(number) for number in numbers}))


RELEASES = texts(tables.builds())
PACKAGES = st.sampled_from(
    ["", "", "", "tensorflow==", "tensorflow-gpu==", "tensorflow-cpu==", "tensorflow[and-cuda]=="]
)
GPUS = ["K10", "K80", "M60", "P100", "V100", "T4", "A100", "rtx3090", "L4", "H100"]


@settings(max_examples=250)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "tensorflow": st.builds(str.__add__, PACKAGES, RELEASES),
            "cuda": texts([*tables.toolkits(), 7.5, 14.0]),
            "cudnn": texts([*(build.cudnn for build in tables.builds().values()), 8, 9.12]),
            "driver": texts([340.29, 470, *(kit.oldest_driver for kit in tables.toolkits().values())]),
            "gpu": st.sampled_from(GPUS),
            "python": texts(["2.7", *(f"3.{minor}" for minor in range(4, 15))]),
            "horovod": texts(["0.16.4", "0.19.5", "0.21.0", "0.25", "0.28.1"]),
            "keras": texts(["2.15", "3.4"]),
        },
    ).filter(bool)
)
def test_a_suggested_fix_gives_a_combination_that_passes(typed):
    report = hpcflow.check_cuda(**typed)
    if report.works is False:
        suggestion = report.details["suggestion"]
        assert "gpu" not in suggestion
        assert hpcflow.check_cuda(**typed | suggestion).works is True
        for found in report.findings:
            assert found.severity != "error" or all(value in found.fix for value in suggestion.values())


@pytest.mark.full
def test_the_reported_combinations_get_their_verdicts(shared_cases):
    for row in csv.DictReader((shared_cases / "cuda_cases.csv").read_text().splitlines()):
        report = hpcflow.check_cuda(
            **{key: row[key] for key in ("tensorflow", "cuda", "cudnn", "driver", "gpu", "python")}
        )
        assert (report.works, parts(report, "error")) == (row["works"] == "yes", {row["cause"]} - {""}), row


@pytest.mark.full
def test_the_second_set_of_reported_combinations_gets_its_verdicts(shared_cases):
    for row in csv.DictReader((shared_cases / "cuda_cases_2.csv").read_text().splitlines()):
        given = {key: row[key] for key in ("tensorflow", "cuda", "cudnn", "driver", "gpu", "python")}
        report = hpcflow.check_cuda(**given)
        assert report.works == (row["works"] == "yes") and parts(report, "error") >= {row["cause"]} - {""}, row


@pytest.mark.parametrize("typed", ["2.19.0.dev20241104", "tf-nightly==2.21.0.dev20250901", "2.18.0-dev20240801"])
def test_a_nightly_build_never_gets_a_yes(typed):
    assert hpcflow.check_cuda(tensorflow=typed, cuda="12.5", cudnn="9.3", gpu="A100").works is None
    assert hpcflow.check_cuda(tensorflow=typed, cuda="11.2").works is False


@pytest.mark.parametrize(
    ("versions", "works", "status"), [("2.13 11.8", True, 0), ("2.13 12.4", False, 1), ("2.99 12.4", None, 3)]
)
def test_the_command_answers_in_json_and_in_its_exit_status(cli, versions, works, status):
    tensorflow, cuda = versions.split()
    result = cli("check-cuda", "--tensorflow", tensorflow, "--cuda", cuda, "--json")
    assert (result.json()["works"], result.returncode) == (works, status)
    assert all(set(found) == {"part", "severity", "message", "fix"} for found in result.json()["findings"])


def test_the_readme_shows_what_the_command_says(cli):
    shown = (ROOT / "README.md").read_text().split("$ hpcflow check-cuda")[1].split("```")[0]
    arguments, output = shown.split("\n", 1)
    assert cli("check-cuda", *shlex.split(arguments)).stdout == output


def test_a_version_given_as_a_number_is_refused():
    with pytest.raises(hpcflow.HpcflowError, match="as text"):
        hpcflow.check_cuda(tensorflow=2.10)


@pytest.mark.parametrize(
    ("versions", "code"),
    [
        ({"tensorflow": "2.13", "cuda": "12.4"}, "cuda-mismatch"),
        ({"tensorflow": "1.15", "gpu": "a100"}, "gpu-too-new"),
        ({"tensorflow": "2.18", "gpu": "k80"}, "gpu-too-old"),
        ({"tensorflow": "2.15", "driver": "440.33"}, "driver-too-old"),
    ],
)
def test_an_error_has_a_code(versions, code):
    assert code in [found.code for found in hpcflow.check_cuda(**versions).findings]
