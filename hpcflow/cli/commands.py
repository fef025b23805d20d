"""The commands, grouped by what the user is doing. `--help` and the reference show them in this order."""

GROUPS = {
    "Start a job": {
        "run": "Check a job and submit it.",
        "render": "Write a run folder, but do not submit it.",
        "sweep": "Run the same code with many different settings.",
        "map": "Process many inputs with a pool of workers.",
        "scale": "Measure how much faster your training is on more nodes.",
    },
    "Follow and control a job": {
        "status": "Show the state of a run, and why it is waiting.",
        "logs": "Show what a worker has printed.",
        "runs": "List the runs in this folder and its subfolders.",
        "cancel": "Stop a run or a sweep.",
        "resume": "Continue a failed or cancelled run from its checkpoint.",
        "rerun": "Repeat a run from the beginning, in a new folder.",
    },
    "Read the results": {
        "summary": "Show a table of results for each worker, epoch or run.",
        "report": "Write an HTML report with tables and charts.",
        "tensorboard": "Show runs in TensorBoard.",
        "fetch": "Download models and other files from a cluster or cloud.",
    },
    "Find a problem": {
        "why": "Explain why a job failed, and how to fix it.",
        "check-cuda": "Check whether TensorFlow will use the GPU.",
        "lint": "Check any Slurm batch script for mistakes.",
        "shell": "Open a shell on a compute node, in a job's environment.",
    },
    "Set up a cluster": {
        "sites": "List, show, write and check site files, which describe clusters.",
        "doctor": "Test a cluster with short jobs, and fix its site file.",
        "sandbox": "Practise on a temporary Slurm cluster on this computer.",
    },
    "Manage packages, data and disk space": {
        "env": "Build, list, activate and remove the workers' environments.",
        "data": "Prepare data for the built-in workloads.",
        "container": "Write files for Docker Compose and Apptainer.",
        "clean": "Show what uses disk space, and remove what is not needed.",
    },
    "Get help": {
        "completion": "Print a script that lets the Tab key complete commands.",
    },
}
