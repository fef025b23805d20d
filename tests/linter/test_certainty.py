"""lint is silent on what is meant, and says no more than it knows. The expected rules are model-labelled."""

from pathlib import Path

import pytest
from linter.batch_scripts import everything, lint, script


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
        script("-N2 -n1"),
        script("-N2 --ntasks-per-node=1", "srun torchrun --nnodes 2 --nproc_per_node 4 t.py"),
        script("-N2 -n8", "srun -n2 torchrun --nnodes 2 --nproc_per_node 4 t.py"),
        script("-N2 -n8", "srun torchrun --nnodes 8 --nproc_per_node 1 --node_rank $SLURM_PROCID t.py"),
        script("-N2 -n8", "srun $ONE_EACH torchrun --nproc_per_node 4 t.py"),
        script("-N2 -n8", "srun python t.py --strategy deepspeed"),
        script("-N2", "srun deepspeed --no_ssh t.py"),
        script("-o logs/%j.out", "cd elsewhere\nmkdir logs"),
        script("-t 5", "shopt -s extglob\ncp !(*.out) /scratch"),
        script("-t 5", "python t.py\nexit 0\nnotes (kept here)\n--lr 1"),
        script("-t 5", "cat > fit.cfg <<EOF\nrate = 1\n--epochs 2\nEOF"),
        script("--array=0-23%\n-m block:cyclic,Pack\n--gres='gpu:Tesla K80:1'"),
        "#!/usr/bin/env python3\n#SBATCH -N2\nrate = float('0.1')\n",
        script("-n1 --mem=1G\nhetjob\n-n1 --mem-per-cpu=1G", "srun a : b"),
    ],
)
def test_a_correct_script_gets_no_error_or_warning(text):
    assert lint(text) == []


@pytest.mark.parametrize(
    "text",
    [
        script("--ear=on --uenv=prgenv\n#YBATCH -r a100_1\n#xSBATCH -N 4", "ml cuda\npython t.py"),
        script("--gres=gpu:0", "ml cuda\npython t.py"),
        script("-C gpu", "ml cuda\npython t.py"),
        script("-p cpu,gpu"),
        script("--mem=8G --gres=dcu:1", "python t.py --gpu 1"),
        script("--mem=8G", "docker run --gpus all image"),
        script("-t 5", "python t.py 10 `# epochs` \\\n  --lr 1"),
        script("-t 5", "python t.py\nexit 0\ncd $PBS_O_WORKDIR"),
        script("-N1", "srun --gpus=2 python t.py --device cuda"),
        script("-t 5", "ml cuda\npython -m pip install flash-attn"),
        script("-N3", "start-all.sh\nspark-submit count.py"),
        script("-n 4", "snakemake --profile slurm"),
        "#!/bin/sh\n. /etc/profile.d/modules.sh\nmodule load python\n",
    ],
)
def test_what_is_evidently_meant_gets_not_even_a_note(text):
    assert everything(text) == []


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (script("-t 5", "apptainer exec --nv a.sif true"), "no-gpu-requested"),
        (script("-t 5", "ml CUDA/11.8\npython t.py"), "no-gpu-requested"),
        (script("-p gpu -N1", "python t.py --device cuda"), "no-gpu-requested"),
        (script("-N4", "python sweep.py --scheduler slurm"), "no-launcher"),
        (script("-N4", "some-solver input.dat"), "no-launcher"),
        (script("-N1 -n8"), "no-launcher"),
        (script("-N2", "jupyter lab"), "no-launcher"),
        (script("-J ${NAME}"), "variable-in-directive"),
        (script("-t 5", 'if [ "$SITE" = old ]; then cd $PBS_O_WORKDIR; fi'), "pbs-leftover"),
        (script("--burn-in=off"), "unknown-option"),
        (script("-t 5\n#PBS -q long"), "pbs-leftover"),
        (script("-o logs/%j.out", "mkdir -p logs/fit"), "log-folder-missing"),
    ],
)
def test_what_depends_on_the_cluster_or_the_program_is_a_note(text, rule):
    assert [(found.rule, found.severity) for found in everything(text)] == [(rule, "note")]


@pytest.mark.parametrize(
    ("text", "severity"), [(script("--burn-in=off"), "error"), (script("-t 5", "ml cuda\npython t.py"), "warning")]
)
def test_naming_the_site_settles_a_note(text, severity):
    assert [found.severity for found in lint(text, "owens")] == [severity]


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ('cd data\nOUT="${SCRATCH/runs"\nsrun python t.py', 4),
        ("cd data\necho 'started\nsrun python t.py", 4),
        ("cd data\nfor seed in 1 2; do\n  srun python t.py", 4),
        ("srun python t.py\nfi", 4),
        ("conda activate <your environment>\nsrun python t.py", 3),
    ],
)
def test_broken_shell_is_one_error_at_its_line_and_hides_no_launcher(body, line):
    found = everything(script("-N2", body))
    assert [(one.rule, one.severity, one.line) for one in found] == [("shell-syntax", "error", line)]


@pytest.mark.parametrize("body", ["ml python", "source env.sh", "[[ -d data ]]", "rates=(1 2)", "python t.py &> log"])
def test_bash_under_sh_is_a_note_away_from_the_cluster(body, monkeypatch):
    monkeypatch.setenv("PATH", "")
    found = everything(f"#!/usr/bin/env sh\n{body}\n")
    assert [(one.rule, one.severity, one.fix) for one in found] == [("sh-not-bash", "note", "#!/usr/bin/env bash")]


def test_a_log_folder_that_is_there_already_is_not_late():
    Path("logs").mkdir()
    assert everything(script("-o logs/%j.out", "mkdir -p logs")) == []
