"""The expected rules are model-labelled, but for those that the real sbatch is asked about."""

import csv
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import hpcflow
from hpcflow.slurm import options

OSC = """#!/bin/bash
#SBATCH --job-name ExampleJob
#SBATCH --nodes=2 --ntasks-per-node=28 --gpus-per-node=1
#SBATCH --time=01:00:00

cd $PBS_O_WORKDIR
module load python/3.6 cuda/8.0.44
python logistic_regression_on_mnist.py
"""


def lint(text, cluster=None):
    Path("job.sh").write_bytes(text.encode())
    return [found for found in hpcflow.lint("job.sh", cluster=cluster) if found.severity != "note"]


def script(header, body="python train.py"):
    lines = [line if line.lstrip().startswith("#") else f"#SBATCH {line}" for line in header.splitlines()]
    return "\n".join(["#!/bin/bash", *lines, body, ""])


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
    (script("-N mytraining"), "bad-value", "#SBATCH --nodes=1"),
    (script("-o log-${SLURM_JOB_ID}.out"), "variable-in-directive", "#SBATCH --output=log-%j.out"),
    (script("-o ~/log"), "variable-in-directive", 'sbatch --output="$HOME/log" job.sh'),
    (script("--time=$LIMIT"), "variable-in-directive", 'sbatch --time="$LIMIT" job.sh'),
    (script("-N2", "# srun\nsrun hostname\necho mpirun\n  time python t.py"), "no-launcher", "  time srun python t.py"),
    (script("-n 8", "./solver"), "no-launcher", "srun ./solver"),
    (script("-N2", "torchrun t.py"), "no-launcher", "srun torchrun t.py"),
    (script("-t 5", "apptainer exec --nv a.sif true"), "no-gpu-requested", "#SBATCH --gpus-per-node=1"),
    (script("-t 5", "ml CUDA/11.8\npython t.py"), "no-gpu-requested", "#SBATCH --gpus-per-node=1"),
    (script("--mem-per-gpu=4G"), "no-gpu-requested", "#SBATCH --gpus-per-node=1"),
    (script("#PBS -l walltime=1:00:00"), "pbs-leftover", "#SBATCH --time=1:00:00"),
    (script("-a 1-3", 'python t.py "${PBS_ARRAYID}"'), "pbs-leftover", 'python t.py "$SLURM_ARRAY_TASK_ID"'),
]


@pytest.mark.parametrize(("text", "rule", "fix"), MISTAKES)
def test_a_mistake_gets_one_finding_with_its_corrected_line(text, rule, fix):
    assert [(found.rule, found.fix) for found in lint(text)] == [(rule, fix)]


@pytest.mark.parametrize(
    "text",
    [
        script('--job="a \u2013 b" --part gpu -G2 # $HOME\n# SBATCH --time=x\n##SBATCH --x\n#!SBATCH -N\n--exclusive'),
        script("-t 10:00 --mem=4000 --mail-type=all -HO --signal=B:USR1@60 --array=0-9%2"),
        script("-N2", 'cat > next.sh <<EOF\n#SBATCH -N1\nEOF\nLAUNCH="srun --mpi=pmix"\n$LAUNCH python t.py'),
        script("-N2", "if true; then\n  exec /opt/mpi/bin/mpirun \\\n python t.py\nfi"),
        script("-N2", "bash launch.sh"),
        script("-N1 -n8"),
        script("-t 5", "cd \"${SLURM_SUBMIT_DIR:-$PBS_O_WORKDIR}\" # $PBS_JOBID\necho '$PBS_NP'"),
        script("-t 5", "module load cuda\nmake"),
        script("-p cpu", "python t.py --gpus 0"),
        script("--image=tf:latest --segment=2"),
        script("-n1 --mem=1G\nhetjob\n-n1 --mem-per-cpu=1G", "srun a : b"),
    ],
)
def test_a_correct_script_gets_no_error_or_warning(text):
    assert lint(text) == []


def test_oscs_example_pays_for_two_nodes_and_uses_one(cli):
    Path("job.txt").write_text(OSC)
    pbs, launcher = cli("lint", "job.txt", "--cluster", "owens", "--json").json()
    assert (pbs["line"], pbs["fix"]) == (6, "cd $SLURM_SUBMIT_DIR")
    assert "$PBS_O_WORKDIR is PBS's, not Slurm's" in pbs["message"]
    assert "pays for 2 nodes and uses one" in launcher["message"]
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
    page = (ROOT / "docs/lint.md").read_text()
    assert {case[-2] for case in MISTAKES + ON_SITES if f"`{case[-2]}`" not in page} == set()


def test_the_script_is_neither_run_nor_changed(cli):
    text = script("-o $(touch ran)", "module load `touch ran`\ntouch ran")
    Path("job.sh").write_text(text)
    assert cli("lint", "job.sh", "--cluster", "owens").returncode == 1
    assert ([path.name for path in Path().iterdir()], Path("job.sh").read_text()) == (["job.sh"], text)


@pytest.mark.parametrize("content", [b"#" * (2**22 + 1), OSC.encode("utf-16")], ids=["huge", "utf-16"])
def test_what_is_no_script_is_refused(cli, content):
    Path("job.sh").write_bytes(content)
    assert cli("lint", "job.sh").returncode == 2


def joined(*pieces, most=6):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=most).map("".join)


PLAIN = ["job-name", "comment", "partition", "hold", "requeue", "no-requeue", "contiguous", "wckey", "qos", "ntasks"]
NAMES = st.sampled_from(PLAIN).flatmap(
    lambda name: st.sampled_from([name, name[:-1], name[:4], name.upper(), name + "s", name.replace("-", "_")])
)
DIRECTIVES = st.one_of(
    st.tuples(
        st.sampled_from(["--time=", "-t", "--time-min="]), joined("0", "1", "30", "-", ":", ":", ".", "h", "infinite")
    ),
    st.tuples(st.sampled_from([f"--{name}=" for name in options.SIZES]), joined(*"014+-.GgmKTPBi", "16", most=4)),
    st.tuples(st.sampled_from(["--", "--", "-"]), NAMES, st.sampled_from(["", "=1", " 1"])),
    st.tuples(st.sampled_from(["-c", "--ntasks=", "--open-mode=", "--exclusive="]), joined(*"01-.xa", "user", most=2)),
    st.tuples(st.just("-J "), joined(*"a '\"\\#", "-H")),
).map("".join)


@settings(max_examples=400)
@given(directive=DIRECTIVES)
def test_lint_and_sbatch_agree_on_what_is_valid(owens, directive):
    found = lint(script(f"--gres=gpu:1\n{directive}", "true"))
    said = subprocess.run(
        ["sbatch", "--test-only", "job.sh"], env=owens.variables, capture_output=True, errors="replace"
    )
    read = said.returncode == 0 or "allocation failure" in said.stderr  # The controller's refusals are not about form.
    # sbatch takes -comment as -c with the value omment, if it can, and a missing value from the next word.
    meant_otherwise = any("with one hyphen" in one.message or "whatever comes next" in one.message for one in found)
    assert (not any(one.severity == "error" for one in found)) == read or meant_otherwise, said.stderr


@pytest.mark.full
def test_the_labelled_scripts(shared_cases):
    for row in csv.DictReader((shared_cases / "scripts/index.csv").read_text().splitlines()):
        found = hpcflow.lint(shared_cases / "scripts" / row["file"])
        assert {one.rule for one in found} == {row["rule"]} - {"none"}, row["file"]
