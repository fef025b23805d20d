"""What `container` writes, as real Compose reads it."""

import json
import stat
from pathlib import Path

import pytest
from support import conda_program, shellcheck
from support.projects import write


def service(laptop, app="app"):
    config = laptop(conda_program("docker-compose"), "config", "--format", "json", cwd=app)
    return json.loads(config.stdout.replace("$$", "$"))["services"]["application"]


def site_with(*options, runtime="docker"):
    Path("lab.toml").write_text(
        f'format = 1\nextends = "local"\n[containers]\nruntime = "{runtime}"\noptions = {json.dumps(options)}\n'
    )
    return "lab.toml"


def test_compose_gets_the_gpus_and_any_path_of_the_data(cli, laptop):
    data = 'my $data: "\N{CAT}"'
    assert cli("container", "finetune", "--gpus-per-node", 2, "--out", "app", "--data", data).returncode == 0
    found = service(laptop)
    assert [(one["source"], one["target"], one.get("read_only", False)) for one in found["volumes"]] == [
        (str(Path(data).absolute()), "/data", True),
        (str(Path("app/output").absolute()), "/output", False),
    ]
    assert found["deploy"]["resources"]["reservations"]["devices"] == [
        {"capabilities": ["gpu"], "driver": "nvidia", "count": 2}
    ]
    assert found["platform"] == "linux/amd64"
    assert Path("app/output").is_dir()  # Docker would make it as root.
    assert "my $data" in Path("app/apptainer.def").read_text()
    shellcheck(*Path("app/application/src").rglob("*.sh"))


def test_compose_has_gaudis_options(cli, laptop):
    assert "lacks" not in cli("container", "finetune", "--cluster", "gaudi", "--out", "app").stderr
    found = service(laptop)
    assert (found["runtime"], found["environment"]["HABANA_VISIBLE_DEVICES"]) == ("habana", "all")
    assert (found["cap_add"], found["ipc"], found["network_mode"]) == (["sys_nice"], "host", "host")
    assert not {"deploy", "shm_size"} & set(found)
    assert Path("app/application/Dockerfile").read_text().startswith("FROM vault.habana.ai/")
    cli("container", "finetune", "--cluster", "gaudi", "--gpus-per-node", 0, "--out", "on-cpus")
    assert "runtime" not in service(laptop, "on-cpus")


def test_a_sites_docker_options_are_carried_or_named(cli, laptop):
    carried = "--ulimit memlock=-1 --device=/dev/infiniband -e A=$B=1 -v /fs:/fs:ro --shm-size=8g --privileged --rm"
    carried += " --cap-add IPC_LOCK --cap-add=SYS_NICE --pids-limit -1 -p 22:22 --user 10:20 --cpus=1.5 --gpus all"
    lacking = ["--mount type=tmpfs,target=/t", "--network=lab", "-v scratch:/s", "--ulimit=nofile=many", "--ipc"]
    result = cli(
        "container", "mnist", "--cluster", site_with(*f"{carried} {' '.join(lacking)}".split()), "--out", "app"
    )
    assert f"containers: {', '.join(lacking)}\n" in result.stderr
    found = service(laptop)
    assert found["ulimits"] == {"memlock": {"soft": -1, "hard": -1}}
    assert "/dev/infiniband" in str(found["devices"])
    assert (found["environment"]["A"], found["environment"]["DEVICE"]) == ("$B=1", "gpu")
    assert [one["target"] for one in found["volumes"]] == ["/data", "/output", "/fs"]
    assert (int(found["shm_size"]), found["privileged"], found["cap_add"]) == (2**33, True, ["IPC_LOCK", "SYS_NICE"])
    assert (found["pids_limit"], found["ports"][0]["target"], found["user"], found["cpus"]) == (-1, 22, "10:20", 1.5)


def test_apptainers_options_go_to_apptainer(cli):
    cli("container", "mnist", "--cluster", site_with("--bind=/fs", runtime="apptainer"), "--out", "app")
    assert "apptainer run --bind=/fs --nv " in Path("app/apptainer.def").read_text()
    assert "/fs" not in Path("app/docker-compose.yml").read_text()


def test_requirements_have_a_step_between_the_environment_and_the_code(cli):
    write({Path("p/train.py"): "import tensorflow", Path("p/requirements.txt"): "tqdm\ngit+https://${HOST}/a/b.git"})
    cli("container", "p/train.py", "--engine", "horovod", "--out", "plain")
    result = cli(
        "container", "p/train.py", "--engine", "horovod", "--requirements", "p/requirements.txt", "--out", "app"
    )
    assert "the requirements use HOST" in result.stderr
    assert Path("app/application/src/build.sh").read_text() == Path("plain/application/src/build.sh").read_text()
    steps = Path("app/application/Dockerfile").read_text()
    places = [steps.index(word) for word in ("build.sh", " git ", "install.sh", "COPY src /")]
    assert places == sorted(places)
    shellcheck(*Path("app/application/src").rglob("*.sh"))


def test_on_a_named_image_mpi4py_is_installed_and_tensorflow_is_not(cli):
    write({Path("p/train.py"): "import tqdm", Path("p/requirements.txt"): "tensorflow\nhorovod\nmpi4py\ntqdm"})
    result = cli(
        "container", "p/train.py", "--cluster", "gaudi", "--requirements", "p/requirements.txt", "--out", "app"
    )
    assert (result.returncode, "may not have" in result.stderr) == (0, False)
    script = Path("app/application/src/packages/install.sh")
    assert "printf '%s\\n' tqdm mpi4py > " in script.read_text()
    shellcheck(script)


@pytest.mark.parametrize("image", ["tf.sif", "oras://lab/tf:1"])
def test_an_image_that_docker_cannot_build_on_is_refused(cli, image):
    result = cli("container", "mnist", "--image", image, "--out", "app")
    assert "a Dockerfile cannot start from" in result.stderr
    assert not Path("app").exists()


def test_an_old_python_gets_an_image_that_exists(cli):
    cli("container", "mnist", "--tensorflow", "1.9", "--gpus-per-node", 0, "--out", "app")
    assert Path("app/application/Dockerfile").read_text().startswith("FROM python:3.6-slim-bullseye\n")


def test_the_hosts_own_environment_is_left_out(cli):
    Path("hpcflow.toml").write_text('venv = "/nowhere/env"\nmodule = ["gcc"]\n')
    said = cli("container", "mnist", "--out", "app").stderr
    assert "the setting venv is ignored" in said
    assert "the setting module is ignored" in said
    job = Path("app/application/src/cpu/job.txt").read_text()
    assert "/nowhere" not in job
    assert "module load" not in job


def test_a_private_file_can_be_read_in_the_image_and_not_beside_it(cli):
    write({Path("p/train.py"): "print(1)"})
    Path("p/train.py").chmod(0o600)
    cli("container", "p/train.py", "--out", "app")
    assert Path("app/application/src/shared/code/train.py").stat().st_mode & stat.S_IROTH
    assert stat.S_IMODE(Path("app/application").stat().st_mode) == 0o700


def test_a_projects_data_is_not_copied_and_its_place_is_named(cli):
    write({Path("p/train.py"): "open('data/n.txt')", Path("p/data/n.txt"): "7"})
    assert (
        "put data into app/data, which your code sees as data/" in cli("container", "p/train.py", "--out", "app").stderr
    )


def test_a_plain_script_on_two_workers_is_not_pointed_to_a_flag_that_container_lacks(cli):
    write({Path("p/train.py"): "import keras\nkeras.Sequential().fit(x, y)"})
    said = cli("container", "p/train.py", "--workers-per-node", "2", "--out", "app").stderr
    assert "fix: ask for one worker" in said
    assert "--distribute" not in said
