"""Real Apptainer and Compose. Docker's engine is a stand-in."""

import json
from pathlib import Path

import pytest
from support import assert_one_model, conda_program, record, sample_arrays, shellcheck, write_idx
from support.containers import with_apptainer, with_docker
from support.projects import write

import hpcflow

SOFTMAX = ["--model", "softmax", "--epochs", "1"]


def test_mnist_trains_on_two_nodes_under_apptainer(owens, image, tmp_path):
    data = write_idx(tmp_path / "my data", sample_arrays())
    words = ["--image", image, "--nodes", "2", "--data", data, "--epochs", "1", "--out", "run", "--wait"]
    assert (
        "in the image, this TensorFlow 2.15.1 is a CPU-only"
        in with_apptainer(owens)("hpcflow", "run", "mnist", *words).stderr
    )
    assert_one_model("run", 2)
    assert record("run", 1, "probe.json")["executable"].startswith("/opt/tf/")
    shellcheck("run/job.txt", "run/bookkeeping.sh", "run/setup.sh")


def test_an_image_without_gpu_code_is_refused_for_a_gpu_job(laptop, image):
    shell = with_apptainer(laptop)
    report = json.loads(
        shell(
            "hpcflow", "check-cuda", "--image", image, "--gpu", "a100", "--driver", "470.57", "--json", status=1
        ).stdout
    )
    assert "use an image with a GPU build of TensorFlow 2.4 to 2.14" in report["findings"][0]["fix"]
    assert "CPU-only" in shell("hpcflow", "render", "mnist", "--cluster", "owens", "--image", image, status=1).stderr


def test_locally_an_image_runs_under_docker(laptop, worker_environment, tmp_path):
    shell = with_docker(laptop, tmp_path, worker_environment, "lab/tf:1")
    shell("hpcflow", "run", "mnist", "--image", "lab/tf:1", "--workers-per-node", "2", "--out", "run", *SOFTMAX)
    assert [member["worker"] for member in record("run", 0, "training.json")["world"]] == [0, 1]


def test_a_container_sees_a_project_with_any_name(laptop, worker_environment, tmp_path):
    folder = tmp_path / 'données "1"'
    write({folder / "a.py": "print(open('n.csv').read())", folder / "n.csv": "7"})
    shell = with_docker(laptop, tmp_path, worker_environment, "lab/tf:1").changed(MUST_SEE=folder)
    shell("hpcflow", "run", "a.py", "--image", "lab/tf:1", "--out", tmp_path / "run", cwd=folder)
    assert hpcflow.open_run("run").logs() == "7\n"


@pytest.mark.parametrize("cluster", ["local", "gaudi"])
def test_compose_accepts_the_file(laptop, cluster):
    laptop("hpcflow", "container", "finetune", "--cluster", cluster, "--out", "app", "--data", "my $data")
    config = json.loads(laptop(conda_program("docker-compose"), "config", "--format", "json", cwd="app").stdout)
    service = config["services"]["application"]
    assert [(one["target"], one.get("read_only", False)) for one in service["volumes"]] == [
        ("/data", True),
        ("/output", False),
    ]
    if cluster == "gaudi":
        assert (service["runtime"], service["environment"]["HABANA_VISIBLE_DEVICES"]) == ("habana", "all")
        assert Path("app/application/Dockerfile").read_text().startswith("FROM vault.habana.ai/")
    else:
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    shellcheck(*Path("app/application/src").rglob("*.sh"))


def test_the_same_run_sh_works_with_no_container(laptop):
    hpcflow.container("mnist", SOFTMAX, out="app")
    write_idx(Path("app/data"), {name: array[:600] for name, array in sample_arrays().items()})
    laptop.changed(DATA_DIR="data", OUTPUT_DIR="output", DEVICE="cpu")("application/src/run.sh", cwd="app")
    assert hpcflow.open_run("app/output").summary("run").loc[0, ["state", "data", "examples"]].tolist() == [
        "completed",
        "custom",
        550,
    ]


@pytest.mark.parametrize(
    ("nodes", "recipe"), [(1, "9.5 --warmup-epochs 3"), (2, "13 --warmup-epochs 7"), (4, "9.5 --warmup-epochs 3")]
)
def test_gaudi_renders_the_published_recipes(cli, nodes, recipe):
    assert (
        cli("render", "resnet50", "--cluster", "gaudi", "--nodes", nodes, "--synthetic", "--out", "run").returncode == 0
    )
    job, setup = Path("run/job.txt").read_text(), Path("run/setup.sh").read_text()
    assert f"--nodes={nodes}\n#SBATCH --ntasks-per-node=8\n" in job
    assert 'mpirun -np "$HPCFLOW_WORKERS" --bind-to core --map-by socket:PE=6' in job
    assert f"--optimizer lars --dtype bf16 --batch-size 256 --epochs 40 --learning-rate {recipe} --synthetic" in job
    assert "--runtime=habana" in setup
    assert "cuda" not in (job + setup).lower()
    assert (
        "no image with TensorFlow 2.16" in cli("render", "mnist", "--cluster", "gaudi", "--tensorflow", "2.16").stderr
    )
