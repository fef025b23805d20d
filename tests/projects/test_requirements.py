"""A project's packages, as it names them."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from support import shellcheck
from support.projects import PYPROJECT, commit_all, notebook, plan_of, write

import hpcflow

YML = "name: x\nchannels: [conda-forge]\ndependencies:\n  - python=3.10\n  - pip:\n    - -r more.txt\n"


def planned(file, files, **options):
    write({"train.py": "import tensorflow", **files})
    return plan_of(hpcflow.render("train.py", requirements=file, **options))


def wheel(name, version, needs=""):
    path = Path(f"wheels/{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as file:
        info = f"{name}-{version}.dist-info"
        file.writestr(f"{name}.py", f"VERSION = {version!r}")
        file.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        file.writestr(f"{info}/RECORD", "")
    return path


def test_an_ordinary_file_is_stored_with_what_it_includes():
    main = (
        "\ufeff--extra-index-url https://${TOKEN}@example.org/simple\r\n-r sub/base.txt  # shared\r\n-c pins.txt\r\n"
        "-e .[plots]\r\nlab\r\n-e git+https://example.org/a.git@v1#egg=a\r\nb @ git+ssh://git@example.org/b.git\r\n"
        'c==1 \\\r\n  --hash=sha256:00\r\nd; sys_platform == "win32"\r\nhorovod\r\n'
    )
    own = PYPROJECT.replace("[project.s", 'dependencies = ["e"]\noptional-dependencies.plots = ["f"]\n[project.s')
    files = {"r.txt": main, "sub/base.txt": "-rmore.txt\n-r ../r.txt", "sub/more.txt": "g", "pins.txt": "h<2"}
    plan = planned("r.txt", files | {"pyproject.toml": own})
    assert plan["packages"] == [
        "--extra-index-url https://${TOKEN}@example.org/simple",
        "g",
        "e",
        "f",
        "git+https://example.org/a.git@v1#egg=a",
        "b @ git+ssh://git@example.org/b.git",
        "c==1",
        'd; sys_platform == "win32"',
        "numpy<2",
    ]
    assert (plan["constraints"], plan["engine"]) == (["h<2"], "horovod")


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[project]\nname = "x"\ndependencies = ["six>=1"]'},
        {
            "pyproject.toml": '[project]\nname = "x"\ndynamic = ["dependencies"]\n'
            '[tool.setuptools.dynamic]\ndependencies = { file = "list.txt" }',
            "list.txt": "six>=1",
        },
        {"setup.py": "from setuptools import setup\nNEEDS = ['six>=1']\nsetup(name='x', install_requires=NEEDS)"},
        {"setup.py": "import setuptools; setuptools.setup()", "setup.cfg": "[options]\ninstall_requires =\n  six>=1"},
        pytest.param(
            {"setup.py": "from setuptools import setup\nsetup(name='x', install_requires='six>=1 '.split())"},
            marks=pytest.mark.full,
        ),
        pytest.param(
            {
                "pyproject.toml": '[tool.poetry]\nname = "x"\nversion = "1"\n[tool.poetry.dependencies]\nsix = ">=1"\n'
                '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"',
                "x/__init__.py": "",
            },
            marks=pytest.mark.full,
        ),
    ],
)
def test_of_the_project_itself_only_what_it_needs_is_installed(files):
    assert planned("r.txt", files | {"r.txt": "-e ."})["packages"] == ["six>=1", "numpy<2"]
    assert planned(next(iter(files)), {})["packages"] == ["six>=1", "numpy<2"]


def test_a_path_that_only_the_cluster_may_have_is_kept_with_a_warning(cli):
    write({"train.py": "", "r.txt": "a @ file:///croot/a_1/work"})
    assert "pip list --format=freeze" in cli("render", "train.py", "--requirements", "r.txt", "--out", "run").stderr
    assert plan_of("run")["packages"][0] == "a @ file:///croot/a_1/work"


def test_a_package_with_a_source_of_its_own_is_not_taken_from_the_index():
    text = '[project]\nname = "x"\ndependencies = ["ours"]\n'
    text += '[tool.uv.sources]\nours = { git = "https://e.org/o", tag = "1" }'
    assert planned("pyproject.toml", {"pyproject.toml": text})["packages"][0] == "ours @ git+https://e.org/o@1"


@pytest.mark.parametrize(
    ("line", "cluster", "release"),
    [
        ("tensorflow>=2.4", "local", "2.15.1"),
        ("tensorflow==2.13.1", "local", "2.13.1"),
        ("tensorflow==2.14.1", "local", "2.14.1"),
        ("TensorFlow-GPU~=2.10.0", "local", "2.10"),
        ("tensorflow>=1.15.2,<2", "local", "1.15"),
        ("tensorflow[and-cuda]==2.18.*", "local", "2.18"),
        ('tensorflow==2.9.0; sys_platform == "darwin"', "local", "2.15.1"),
        ("tensorflow<2.15", "pitzer-rhel9", "2.14.1"),
    ],
)
def test_its_pin_chooses_the_tensorflow(line, cluster, release):
    plan = planned("r.txt", {"r.txt": f"six\n{line}"}, cluster=cluster)
    assert plan["recipe"]["tensorflow"] == release
    assert plan["reasons"]["tensorflow"].endswith("default" if release == "2.15.1" else "r.txt, line 2")


@pytest.mark.full
def test_old_pins_get_a_python_that_has_wheels_for_them():
    lines = "tensorflow==2.11.1\nopencv-python==4.2.0.32\nftfy==5.6"  # The last has none for any.
    assert planned("r.txt", {"r.txt": lines}, out="run")["recipe"]["python"] == "3.8"
    assert planned("r.txt", {}, cluster="pitzer", gpus_per_node=0)["recipe"]["python"] == "3.7"
    assert planned("r.txt", {"r.txt": "tensorflow==2.11.1\nsix==1.16.0"})["recipe"]["python"] == "3.10"


def test_a_clash_with_its_pin_is_explained_before_the_queue(cli):
    write({"train.py": "", "r.txt": "tensorflow==2.4.1"})
    refused = cli("render", "train.py", "--requirements", "r.txt", "--cluster", "cardinal")
    assert (refused.returncode, "r.txt, line 1 asks for tensorflow==2.4.1, but" in refused.stderr) == (1, True)
    overruled = cli("render", "train.py", "--requirements", "r.txt", "--tensorflow", "2.15.1")
    assert (overruled.returncode, "but the job has TensorFlow 2.15.1 (asked for)" in overruled.stderr) == (0, True)


def test_an_environment_file_is_stored_for_conda_and_its_pip_section_for_pip():
    plan = planned("environment.yml", {"environment.yml": YML, "more.txt": "tensorflow==2.14.1\nsix"}, out="run")
    assert plan["conda_file"]["dependencies"] == ["python=3.10"]
    assert (plan["packages"], plan["recipe"]["tensorflow"]) == (["tensorflow==2.14.1", "six"], "2.14.1")
    shellcheck("run/job.txt", "run/setup.sh", "run/bookkeeping.sh")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("r.txt", "six\n-r gone.txt", "line 2: there is no file"),
        ("r.txt", "numpy=1.26=py311", "conda env export"),
        ("r.txt", "-e ./gone", "there is no ./gone"),
        ("r.txt", "--user", "not an option"),
        ("r.txt", "-i https://me:hunter2@example.org", "would be stored"),
        ("r.txt", "tensorflow>=9", "knows no such release"),
        ("e.yml", "dependencies:\n\t- a", "line 2"),
        ("e.yml", "dependences:\n - a", "did you mean dependencies?"),
        ("e.yml", "dependencies:\n - a\nvariables:\n  API_KEY: hunter2", "would be stored"),
        ("pyproject.toml", "[tool.black]", "names no packages"),
        ("Pipfile", "", "pipenv requirements"),
    ],
)
def test_a_file_that_cannot_be_used_gets_one_message(cli, name, text, said):
    write({"train.py": "", name: text})
    result = cli("render", "train.py", "--requirements", name)
    assert (result.returncode, said in result.stderr, "hunter2" in result.stderr) == (2, True, False), result.stderr


@pytest.mark.full
def test_wheels_folders_and_git_are_installed_from_a_moved_folder_and_tensorflow_stays(laptop, tmp_path, monkeypatch):
    write(
        {"remote/setup.py": "from setuptools import setup; setup(name='far', py_modules=['far'])", "remote/far.py": ""}
    )
    monkeypatch.chdir("remote")
    commit_all()
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    wheel("addon", "1.0", "Requires-Dist: tensorflow>=2\n")
    write({"libs/near/setup.py": "from setuptools import setup; setup(name='near', py_modules=['near'])"})
    write({"libs/near/near.py": "", "train.py": "import addon, near, far"})
    write({"r.txt": f"-f wheels\naddon\n-e ./libs/near\ngit+file://{tmp_path}/remote#egg=far"})
    shutil.move(hpcflow.render("train.py", requirements="r.txt").path, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("project")
    laptop("hpcflow", "run", "moved")
    recorded = json.loads(Path("moved/attempt_1/packages.json").read_text())
    assert (recorded["versions"]["addon"], "tensorflow" in recorded["versions"]) == ("1.0", False)
    assert recorded["sources"]["far"].startswith(f"git+file://{tmp_path}/remote@")


@pytest.mark.full
def test_rerun_has_the_versions_of_the_first_run_though_newer_ones_have_appeared(laptop, tmp_path):
    wheel("addon", "1.0")
    write({"train.py": "import addon; print(addon.VERSION)", "r.txt": f"-f file://{tmp_path}/wheels\naddon"})
    first = hpcflow.run("train.py", requirements="r.txt", out="first")
    (layer,) = [
        row
        for row in json.loads(laptop("hpcflow", "env", "list", "--json").stdout)
        if row["runs"] == ["first"] and "addon" in row["packages"]
    ]
    laptop("hpcflow", "env", "remove", layer["name"])
    wheel("addon", "2.0")
    assert hpcflow.run("train.py", requirements="r.txt").logs() == "2.0\n"
    assert first.logs() == hpcflow.rerun(first).logs() == "1.0\n"


@pytest.mark.full
def test_an_environment_file_without_tensorflow_is_built_by_conda_and_runs_a_notebook(laptop):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    write({"environment.yml": YML + "variables:\n  MODE: a b\n", "more.txt": "six"})
    write({"a.ipynb": notebook("import os, six, sys\nprint(sys.version[:4], os.environ['MODE'])")})
    assert hpcflow.run("a.ipynb", requirements="environment.yml").logs() == "3.10 a b\n"


def test_a_conda_environment_is_found_by_its_name(worker_environment, tmp_path, monkeypatch):
    os.symlink(worker_environment, "mine")
    write({".conda/environments.txt": f"{tmp_path}/mine\n", "train.py": ""})
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (
        plan_of(hpcflow.render("train.py", conda="mine", cluster="owens", gpus_per_node=0, force=True))["recipe"][
            "tensorflow"
        ]
        == "2.15.1"
    )


def test_a_pin_that_needs_another_python_for_gpus_gets_it(nvidia_smi):
    nvidia_smi(gpus=[("NVIDIA GeForce RTX 3090", "8.6")], driver="535.104.05")
    plan = planned("r.txt", {"r.txt": "tensorflow==2.14.1"})
    assert (plan["gpus_per_node"], plan["recipe"]["python"], plan["options"]["python"]) == (1, "3.10", "3.10")


def test_a_cudnn_that_is_pinned_for_the_v100_gets_no_warning(cli):
    write({"train.py": "", "r.txt": "tensorflow==2.22.*\nnvidia-cudnn-cu12<9.11"})
    result = cli("render", "train.py", "--requirements", "r.txt", "--cluster", "pitzer-rhel9", "-A", "PAS1234")
    assert (result.returncode, "cuDNN" in result.stderr) == (0, False)
