"""What lint says of sbatch and srun is what the real ones do."""

import subprocess
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from linter.batch_scripts import lint, script

import hpcflow
from hpcflow.slurm import options


def test_module_under_sh_is_a_warning_exactly_where_the_job_fails(owens):
    Path("job.sh").write_text("#!/bin/sh\nmodule list\n")
    failed = subprocess.run(["sbatch", "--wait", "job.sh"], env=owens.variables, capture_output=True).returncode != 0
    assert [found.severity for found in hpcflow.lint("job.sh")] == ["warning" if failed else "note"]


def test_the_fix_for_a_double_launch_starts_one_launcher_on_each_node(owens):
    header = "-p parallel -N2 --ntasks-per-node=4 -t 5 -o log"
    Path("torchrun").write_text("#!/bin/sh\necho $SLURM_NODEID $SLURM_CPUS_PER_TASK\n")
    Path("torchrun").chmod(0o755)
    (found,) = lint(script(header, "srun ./torchrun --nproc_per_node 4 t.py"))
    assert lint(script(header, found.fix)) == []
    subprocess.run(["sbatch", "--wait", "job.sh"], env=owens.variables, capture_output=True, check=True)
    assert sorted(Path("log").read_text().splitlines()) == ["0 4", "1 4"]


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
    meant_otherwise = any("only one hyphen" in one.message or "uses the next word" in one.message for one in found)
    assert (not any(one.severity == "error" for one in found)) == read or meant_otherwise, said.stderr
