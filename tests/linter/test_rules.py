"""The expected rules are model-labelled."""

import csv
from pathlib import Path

import pytest
from linter.batch_scripts import lint, script
from support import ROOT

import hpcflow

OSC = """#!/bin/bash
#SBATCH --job-name ExampleJob
#SBATCH --nodes=2 --ntasks-per-node=28 --gpus-per-node=1
#SBATCH --time=01:00:00

cd $PBS_O_WORKDIR
module load python/3.6 cuda/8.0.44
python logistic_regression_on_mnist.py
"""


MISTAKES = [
    ("\n#!/bin/bash\ntrue", "missing-shebang", "#!/bin/bash"),
    ("\ufeff#!/usr/bin/env bash\ntrue", "missing-shebang", "#!/usr/bin/env bash"),
    ("#!/bin/bash\n#SBATCH -t 5\r\ntrue\r\n", "dos-line-endings", "#SBATCH -t 5"),
    (script("-t 5", "set -e\n#SBATCH -G1\nnvidia-smi"), "directive-after-command", "#SBATCH -G1"),
    (script("  #SBATCH -t 5"), "ignored-directive", "#SBATCH -t 5"),
    (script("#SBTACH -t 5"), "ignored-directive", "#SBATCH -t 5"),
    (script("\u2014gres=gpu:1", "nvidia-smi"), "unicode-dash", "#SBATCH --gres=gpu:1"),
    (script("-\u2013time=5 # a \u2013 b"), "unicode-dash", "#SBATCH --time=5 # a \u2013 b"),
    (script("--time=1\u201300:00"), "unicode-dash", "#SBATCH --time=1-00:00"),
    (script("-J\xa0x"), "bad-directive", "#SBATCH -J x"),
    (script("-J my job"), "bad-directive", "#SBATCH --job-name='my job'"),
    (script("-J it's"), "bad-directive", "#SBATCH -J it\\'s"),
    (script("--mail-type=BEGIN, END"), "bad-directive", "#SBATCH --mail-type=BEGIN,END"),
    (script("--cpus_per_task=4"), "unknown-option", "#SBATCH --cpus-per-task=4"),
    (script("--walltime 10"), "unknown-option", "#SBATCH --time 10"),
    (script("-mem=4G"), "unknown-option", "#SBATCH --mem=4G"),
    (script("-job-name=x"), "unknown-option", "#SBATCH --job-name=x"),
    (script("--gpu=1", "nvidia-smi"), "unknown-option", "#SBATCH --gpus=1"),
    (script("time=5"), "unknown-option", "#SBATCH --time=5"),
    (script("--time=2h"), "bad-time", "#SBATCH --time=02:00:00"),
    (script("--time=1:00:00:00"), "bad-time", "#SBATCH --time=1-00:00:00"),
    (script("--time=2 days"), "bad-time", "#SBATCH --time=2-00:00:00"),
    (script("--time = 01:00:00"), "bad-time", "#SBATCH --time=01:00:00"),
    (script("--mem=16GiB"), "bad-memory", "#SBATCH --mem=16G"),
    (script("--mem=16 GB"), "bad-memory", "#SBATCH --mem=16G"),
    (script("--mem=16"), "bad-memory", "#SBATCH --mem=16G"),
    (script("-G1 --mem=4G\n--mem-per-gpu=4G"), "bad-memory", "##SBATCH --mem-per-gpu=4G"),
    (script("-N=1"), "bad-value", "#SBATCH --nodes=1"),
    (script("-N mytraining"), "bad-value", "#SBATCH --job-name=mytraining"),
    (script("-m 8GB # memory"), "bad-value", "#SBATCH --mem=8GB # memory"),
    (script("-M ada@example.org"), "bad-value", "#SBATCH --mail-user=ada@example.org"),
    (script("-A=lab7"), "bad-value", "#SBATCH --account=lab7"),
    (script("--distribution=even"), "bad-value", "#SBATCH --distribution=LAYOUT"),
    (script("--nodes=@NODES@"), "bad-value", "#SBATCH --nodes=NUMBER"),
    (script("--array=1..40"), "bad-value", "#SBATCH --array=1-40"),
    (script("--gres=gpus:2"), "bad-value", "#SBATCH --gres=gpu:2"),
    (script("--mem=lots"), "bad-memory", "#SBATCH --mem=SIZE"),
    (script("-c 4\n--mem-per-task 20G"), "unknown-option", "#SBATCH --mem-per-cpu=5G"),
    (script("-walltime=10"), "unknown-option", "#SBATCH --time=10"),
    (script("--partiton=long"), "unknown-option", "#SBATCH --partition=long"),
    (script("--mpi=pmix"), "unknown-option", "move --mpi=pmix to the srun command"),
    (
        script("--cpus-per-node=4"),
        "unknown-option",
        "correct or remove --cpus-per-node=4. `sbatch --help` lists the options",
    ),
    (script("-o My\\ Runs/%j.out"), "bad-directive", "#SBATCH --output='My Runs/%j.out'"),
    (script('-J "my job # shown'), "bad-directive", '#SBATCH -J "my job" # shown'),
    (script("-p short long"), "bad-directive", "#SBATCH --partition=short,long"),
    (script("-p <your partition>"), "bad-directive", "#SBATCH --partition=VALUE"),
    (script("--gres=gpu: a100 :2"), "bad-directive", "#SBATCH --gres=gpu:a100:2"),
    (script("--array=1, 2, 3"), "bad-directive", "#SBATCH --array=1,2,3"),
    (script("--nice 10"), "bad-directive", "#SBATCH --nice=10"),
    (script("-e err.log ; the errors"), "bad-directive", "#SBATCH -e err.log # ; the errors"),
    (script("-J fit-$1"), "variable-in-directive", "#SBATCH --job-name=VALUE"),
    (script("-o log-${SLURM_JOB_ID}.out"), "variable-in-directive", "#SBATCH --output=log-%j.out"),
    (script("-o ~/log"), "variable-in-directive", 'sbatch --output="$HOME/log" job.sh'),
    (script("--time=$LIMIT"), "variable-in-directive", 'sbatch --time="$LIMIT" job.sh'),
    (script("-N2", "# srun\nsrun hostname\necho mpirun\npython t.py"), "no-launcher", "#SBATCH --nodes=1"),
    (script("-n 8", "./solver"), "no-launcher", "#SBATCH --ntasks=1 --cpus-per-task=8"),
    (
        script("-n 4\n-c 2\n--gpus-per-task=1"),
        "no-launcher",
        "ask for one task with --cpus-per-task=8 --gpus-per-task=4 instead of the current numbers",
    ),
    (script("-N2 -n12"), "no-launcher", "ask for --nodes=1 and --ntasks=6 instead of the current numbers"),
    (script("-N2 -n8 -G8", "  time python train.py\npython plot.py"), "no-launcher", "  time srun python train.py"),
    (script("-N2", "torchrun --nnodes 2 t.py"), "no-launcher", "srun torchrun --nnodes 2 t.py"),
    (script("-N2", "torchrun --standalone t.py"), "no-launcher", "#SBATCH --nodes=1"),
    (
        script("-N2 --ntasks-per-node=4 -c3 --gpus-per-task=1", "srun torchrun --nproc-per-node=4 t.py"),
        "double-launch",
        "srun --ntasks=2 --ntasks-per-node=1 --cpus-per-task=12 --gpus-per-task=4 torchrun --nproc-per-node=4 t.py",
    ),
    (
        script("-N1 -n2", 'GO="accelerate launch"\nsrun bash -c "$GO t.py"'),
        "double-launch",
        'srun --ntasks=1 --ntasks-per-node=1 --cpus-per-task=2 bash -c "$GO t.py"',
    ),
    (
        script("-N2", "srun -n 8 python -m torch.distributed.run --nproc_per_node 4 t.py"),
        "double-launch",
        "give srun --ntasks=2 --ntasks-per-node=1 --cpus-per-task=4 instead of the current numbers",
    ),
    (script("-n 8", "srun horovodrun -np 8 python t.py"), "double-launch", "horovodrun -np 8 python t.py"),
    (script("-N2", "srun -l mpirun ./solver"), "double-launch", "start mpirun once, without srun before it"),
    (
        script("-N2 -n4", "srun -N $SLURM_NNODES torchrun --nproc_per_node 2 t.py"),
        "double-launch",
        "srun --ntasks=2 --ntasks-per-node=1 --cpus-per-task=2 -N $SLURM_NNODES torchrun --nproc_per_node 2 t.py",
    ),
    (script("-N1 -n4", "srun deepspeed t.py"), "double-launch", "deepspeed t.py"),
    (script("-o logs/%j.out\n-e logs/%j.err", "mkdir logs"), "log-folder-missing", "mkdir -p logs && sbatch job.sh"),
    (
        script("-o ./out/a/%j", 'OUT=$SLURM_SUBMIT_DIR/out\nmkdir -p data "${OUT}/a/"'),
        "log-folder-missing",
        "mkdir -p out/a && sbatch job.sh",
    ),
    ("#!/bin/dash -e\nsource env/bin/activate", "sh-not-bash", "#!/bin/bash -e"),
    (script("-t 5", "python t.py \\ \n --lr 1 \\\n --epochs 2"), "shell-syntax", "python t.py \\"),
    (script("-t 5", "python t.py\n --lr 1\n --epochs 2"), "shell-syntax", "python t.py \\"),
    (
        script("-t 5", "python t.py \\\n# --lr 1 \\\n --epochs 2"),
        "shell-syntax",
        "move the comment or empty line out of the command, or comment out the remaining lines too",
    ),
    (script("-t 5", "RATE = 0.1"), "shell-syntax", "RATE=0.1"),
    (script("-t 5", "cat <<END\nrate = 1\n  END\npython t.py"), "shell-syntax", "END"),
    (script("-t 5", "python t.py \u2014epochs 2"), "unicode-dash", "type one or two plain hyphens"),
    (script("--mem=8G", "python t.py --device cuda:0"), "no-gpu-requested", "#SBATCH --gpus-per-node=1"),
    (script("--mem-per-gpu=4G"), "no-gpu-requested", "#SBATCH --gpus-per-node=1"),
    (script("#PBS -l walltime=1:00:00"), "pbs-leftover", "#SBATCH --time=1:00:00"),
    (script("#PBS -l nodes=2:ib"), "pbs-leftover", "replace this line with an #SBATCH line, or remove it"),
    (script("-t 5", "echo $((PBS_NP * 2))"), "pbs-leftover", "echo $((SLURM_NTASKS * 2))"),
    (script("-a 1-3", 'python t.py "${PBS_ARRAYID}"'), "pbs-leftover", 'python t.py "${SLURM_ARRAY_TASK_ID}"'),
]


@pytest.mark.parametrize(("text", "rule", "fix"), MISTAKES)
def test_a_mistake_gets_one_finding_with_its_corrected_line(text, rule, fix):
    assert [(found.rule, found.fix) for found in lint(text)] == [(rule, fix)]


def test_oscs_example_pays_for_two_nodes_and_uses_one(cli):
    Path("job.txt").write_text(OSC)
    launcher, pbs = cli("lint", "job.txt", "--cluster", "owens", "--json").json()
    assert (pbs["line"], pbs["fix"]) == (6, "cd $SLURM_SUBMIT_DIR")
    assert "$PBS_O_WORKDIR is a PBS variable" in pbs["message"]
    assert "pays for 2 nodes and uses one" in launcher["message"]
    assert (launcher["line"], launcher["fix"]) == (3, "#SBATCH --nodes=1 --ntasks-per-node=28 --gpus-per-node=1")
    assert list(launcher) == ["rule", "line", "severity", "message", "fix"]


ON_SITES = [
    ("owens", script("--gres=gpu:2"), "site-limit", "#SBATCH --gres=gpu:1"),
    ("owens", script("--gres=gpu:v100:1"), "site-limit", "#SBATCH --gres=gpu:p100:1"),
    ("owens", script("-p gpuserail -G1"), "site-limit", "#SBATCH --partition=gpuserial -G1"),
    ("owens", script("-p debug -t 2:00:00"), "site-limit", "#SBATCH -p debug --time=01:00:00"),
    ("owens", script("-N2 -G2 -t 5-0", "srun a"), "site-limit", "#SBATCH -N2 -G2 --time=4-00:00:00"),
    ("owens", script("-N9 --gpus-per-node=1", "srun a"), "site-limit", "#SBATCH --nodes=8 --gpus-per-node=1"),
    ("owens", script("-p parallel -N1"), "site-limit", "#SBATCH -p parallel --nodes=2"),
    ("owens", script("-G1 -c 40"), "site-limit", "#SBATCH -G1 --cpus-per-task=28"),
    ("owens", script("-G1 --mem=200G"), "site-limit", "#SBATCH -G1 --mem=120820M"),
    ("perlmutter", script("-q debug -C gpu -t 60"), "site-limit", "#SBATCH -q debug -C gpu --time=00:30:00"),
    ("owens", script("-t 5", "module load python/3.9"), "unknown-module", "module load python/3.6"),
    (
        "owens",
        script("-G1", "ml python/3.7-2019.10 cuda/9.2.88"),
        "cuda-mismatch",
        "ml python/3.7-2019.10 cuda/10.0.130",
    ),
    ("ascend", script("-G1", "ml cuda/12.4.1\npip install tensorflow==2.13.1"), "cuda-mismatch", "ml cuda/11.8.0"),
]


@pytest.mark.parametrize(("cluster", "text", "rule", "fix"), ON_SITES)
def test_a_site_adds_its_limits_and_modules(cluster, text, rule, fix):
    assert lint(text) == []
    assert [(found.rule, found.fix) for found in lint(text, cluster)] == [(rule, fix)]


def test_every_rule_is_documented():
    page = (ROOT / "docs/reference/lint-rules.md").read_text()
    assert {case[-2] for case in MISTAKES + ON_SITES if f"`{case[-2]}`" not in page} == set()


def test_the_script_is_neither_run_nor_changed(cli):
    text = script("-o $(touch ran)", "set +n\nmodule load `touch ran`\ntouch ran")
    Path("job.sh").write_text(text)
    assert cli("lint", "job.sh", "--cluster", "owens").returncode == 1
    assert ([path.name for path in Path().iterdir()], Path("job.sh").read_text()) == (["job.sh"], text)


@pytest.mark.parametrize("content", [b"#" * (2**22 + 1), OSC.encode("utf-16")], ids=["huge", "utf-16"])
def test_what_is_no_script_is_refused(cli, content):
    Path("job.sh").write_bytes(content)
    assert cli("lint", "job.sh").returncode == 2


@pytest.mark.full
@pytest.mark.parametrize("folder", ["scripts", "scripts_2"])
def test_the_labelled_scripts(shared_cases, folder):
    for row in csv.DictReader((shared_cases / folder / "index.csv").read_text().splitlines()):
        found = hpcflow.lint(shared_cases / folder / row["file"])
        assert {one.rule for one in found} == {row["rule"]} - {"none"}, row["file"]
