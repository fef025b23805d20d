import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import OLD_PITZER, plan_for

import hpcflow
from hpcflow.compat import tables
from hpcflow.sites.loader import load_site


def errors(report):
    return [found for found in report.findings if found.severity == "error"]


def site_file(text):
    Path("site.toml").write_text(text)
    return "site.toml"


def test_a_cluster_alone_prints_its_matrix(cli):
    result = cli("check-cuda", "--cluster", "owens")
    assert result.returncode == 0
    for modules in ("python/3.6 cuda/8.0.44", "python/3.6-conda5.2 cuda/9.2.88", "python/3.7-2019.10 cuda/10.0.130"):
        assert re.search(f"yes +module load {modules}", result.stdout)


def test_the_sites_word_holds_for_its_own_build_and_not_for_the_wheel():
    report = hpcflow.check_cuda(cluster="owens", tensorflow="1.9", cuda="cuda/9.2.88")
    assert report.works is True
    (caution,) = [found for found in report.findings if found.severity == "warning"]
    assert "pip install tensorflow-gpu==1.9.0" in caution.message
    assert caution.fix.endswith("module load cuda/9.0.176")
    assert hpcflow.check_cuda(cluster="owens", tensorflow="1.9", cuda="10.0").works is True
    assert hpcflow.check_cuda(tensorflow="1.9", cuda="9.2").works is False


@pytest.mark.parametrize(
    ("cluster", "asked", "part", "fix"),
    [
        ("owens", {"tensorflow": "2.0.0", "cuda": "9.2"}, "cuda", "module load python/3.7-2019.10 cuda/10.0.130"),
        ("owens", {"cuda": "8.0"}, "cuda", "module load python/3.6-conda5.2 cuda/9.2.88"),
        ("owens", {"tensorflow": "2.3", "cuda": "10.2"}, "cuda", "cuda/10.1.168 && pip install 'tensorflow==2.3.*'"),
        ("owens", {"tensorflow": "1.9", "python": "3.7"}, "python", "module load python/3.6-conda5.2"),
        ("owens", {"tensorflow": "2.0", "driver": "396.26"}, "driver", "use TensorFlow 1.9.0: module load"),
        (
            OLD_PITZER,
            {"tensorflow": "1.3"},
            "cuda",
            "use TensorFlow 1.9.0: module load python/3.6-conda5.2 cuda/9.2.88",
        ),
        ("pitzer-rhel9", {"tensorflow": "2.12", "cuda": "12.4"}, "cuda", "module load python/3.10 cuda/11.8.0"),
        ("pitzer-rhel9", {"tensorflow": "2.15", "cuda": "12.2"}, "cuda", "'tensorflow[and-cuda]==2.15.1'"),
    ],
)
def test_a_clash_on_a_site_comes_with_its_module_line(cluster, asked, part, fix):
    (found,) = errors(hpcflow.check_cuda(cluster=cluster, **asked))
    assert found.part == part
    assert fix in found.fix


@settings(max_examples=150)
@given(
    cluster=st.sampled_from(["owens", OLD_PITZER, "pitzer-rhel9"]),
    tensorflow=st.sampled_from([str(release) for release in tables.builds()]),
    cuda=st.sampled_from([None, *map(str, tables.toolkits())]),
)
def test_the_modules_of_a_fix_exist_and_pass(cluster, tensorflow, cuda):
    for found in errors(hpcflow.check_cuda(cluster=cluster, tensorflow=tensorflow, cuda=cuda)):
        other, modules = re.fullmatch(r"(?:use TensorFlow (\S+): )?module load ([^&]+)(?:&&.*)?", found.fix).groups()
        assert set(modules.split()) <= set(load_site(cluster).all_modules)
        loaded = {name.partition("/")[0]: name for name in modules.split()}
        assert hpcflow.check_cuda(cluster=cluster, tensorflow=other or tensorflow, **loaded).works is True


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('stacks."1.9.0".build = "wheel"', "--cuda 9.0.176"),
        ('stacks."1.9.0".cuda_modules = ["cuda/8.0.44"]', "--cuda 9.2.88"),
        ('node_types.gpu.driver = "384.81"', "--tensorflow 1.3.0"),
        ('node_types.gpu.gpu_model = "A100"', "too new"),
    ],
)
@pytest.mark.parametrize("command", ["run", "render"])
def test_a_clash_is_refused_unless_forced(cli, command, text, said):
    site = site_file(f'extends = "owens"\n{text}')
    refused = cli(command, "mnist", "--cluster", site, "--out", "run")
    assert (refused.returncode, os.listdir()) == (1, [site])
    assert said in refused.stderr
    assert "because of --force" in cli(command, "mnist", "--cluster", site, "--out", "run", "--force").stderr
    assert Path("run/job.txt").exists()


def test_a_job_loads_the_modules_that_the_rules_choose():
    site = site_file(
        'extends = "owens"\n'
        'modules.available = ["cuda/11.0.3", "cuda/11.8.0", "cuda/12.3.0", "cudnn/8.0.5", "cudnn/8.2.1"]\n'
        '[stacks."2.8.4"]\nbuild = "wheel"\npython = "3.7"\npython_module = "python/3.7-2019.10"'
    )
    assert plan_for(site, tensorflow="2.8").modules[-2:] == ("cuda/11.8.0", "cudnn/8.2.1")
    assert plan_for("owens", cuda="9.0").modules[-1] == "cuda/9.0.176"


def test_a_conda_build_brings_its_own_cuda():
    site = site_file('extends = "owens"\nstacks."1.9.0".build = "conda"')
    assert hpcflow.check_cuda(cluster=site, cuda="8.0").works is True
