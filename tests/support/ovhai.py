"""A stand-in for OVHcloud's ovhai, after the grammar of its manual. It really runs each job.

Its storage and jobs are in $OVHAI_STATE. A line `WORDS: MESSAGE` in the file `faults` there makes the next command
that starts so fail. The message `lose` lets it act first.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

STATE = Path(os.environ["OVHAI_STATE"])
CONTAINER = r"([a-z0-9-]+)@(?:GRA|BHS)"
VOLUME = rf"{CONTAINER}(?:/[^:]+)?:(/[^:]+)(?::(?i:(ro|rw|rwd)))?(?::(cache|no-cache))?"


def like(pattern):
    return lambda text: re.fullmatch(pattern, text) or sys.exit(f"error: invalid value {text!r}")


def grammar():
    top = argparse.ArgumentParser(allow_abbrev=False)
    groups = top.add_subparsers(required=True)
    job = groups.add_parser("job").add_subparsers(dest="verb", required=True)
    run = job.add_parser("run", allow_abbrev=False)
    for name in ("--gpu", "--cpu", "--default-http-port"):
        run.add_argument(name, type=int)
    run.add_argument("--name")
    run.add_argument("--timeout", type=like(r"\d+[smh]"))
    run.add_argument("--label", action="append", default=[], type=like(r"([\w.-]+)=([\w.-]+)"))
    run.add_argument("--volume", action="append", default=[], type=like(VOLUME))
    run.add_argument("--unsecure-http", action="store_true")
    run.add_argument("image")
    run.add_argument("command", nargs="+")
    job.add_parser("list").add_argument("--all", action="store_true")
    for verb in ("get", "logs", "stop", "push-data"):
        job.add_parser(verb).add_argument("id")
    for parser in job.choices.values():
        parser.add_argument("--output", choices=["json", "yaml"])
    objects = groups.add_parser("bucket").add_subparsers(required=True).add_parser("object").add_subparsers(dest="act")
    for verb in ("list", "upload", "download"):
        objects.add_parser(verb).add_argument("container", type=like(CONTAINER))
    objects.choices["upload"].add_argument("files", nargs="+")
    objects.choices["download"].add_argument("--prefix", default="")
    return top


def copy(source, target, prefix=""):
    for path in (Path(parent, name) for parent, _, names in os.walk(source) for name in names):
        if str(path.relative_to(source)).startswith(prefix) and path.name[0] != ".":
            (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(path, target / path.relative_to(source))


def storage(given):
    container = STATE / "storage" / given.container[1]
    if given.act == "upload":
        for name in given.files:
            (container / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(name, container / name)
    elif not container.exists():
        sys.exit("Error: 404 Not Found")
    elif given.act == "download":
        copy(container, Path.cwd(), given.prefix)
    else:
        print(*(path.relative_to(container) for path in container.rglob("*")), sep="\n")


def start(given):
    folder = STATE / "jobs" / str(uuid.uuid4())
    folder.mkdir(parents=True)
    for volume in given.volume:
        mount, container = folder / volume[2].lstrip("/"), STATE / "storage" / volume[1]
        mount.parent.mkdir(parents=True, exist_ok=True)
        if not container.exists():
            sys.exit(f"Error: no container {volume[1]}")
        mount.symlink_to(container) if volume[4] == "cache" else shutil.copytree(container, mount)
    resources = {"gpu": 1} if given.gpu is None and given.cpu is None else {"gpu": given.gpu, "cpu": given.cpu}
    spec = {
        "labels": dict(one.groups() for one in given.label),
        "resources": resources,
        "unsecureHttp": given.unsecure_http,
    }
    spec |= {"volumes": [one[0] for one in given.volume], "defaultHttpPort": given.default_http_port}
    # The job's own network is this machine's loopback, and a port that is free.
    inside = {"--bind_all": "--host=127.0.0.1", str(given.default_http_port): "0"}
    command = [inside.get(word) or re.sub("^/workspace", f"{folder}/workspace", word) for word in given.command]
    (folder / "spec").write_text(json.dumps(spec))
    script = '"$@" &> log & echo $! > pid; wait $!; echo $? > ended; mv ended code'
    variables, none = json.loads((STATE / "image.json").read_text()), subprocess.DEVNULL
    subprocess.Popen(
        ["bash", "-c", script, "job", *command],
        cwd=folder,
        env=variables,
        stdout=none,
        stderr=none,
        start_new_session=True,
    )
    return described(folder)


def described(folder):
    code = int((folder / "code").read_text()) if (folder / "code").exists() else None
    state = (
        "RUNNING" if code is None else "INTERRUPTED" if (folder / "stopped").exists() else "FAILED" if code else "DONE"
    )
    state = (STATE / "state").read_text() if (STATE / "state").exists() else state
    status = {"state": state, "exitCode": code, "url": f"https://{folder.name}.job.invalid"}
    return {"id": folder.name, "spec": json.loads((folder / "spec").read_text()), "status": status}


def act(given):
    if "act" in given:
        return storage(given)
    if given.verb == "run":
        return start(given)
    if given.verb == "list":
        return [described(spec.parent) for spec in STATE.glob("jobs/*/spec")]
    folder = STATE / "jobs" / given.id
    if given.verb == "stop" and not (folder / "code").exists():
        (folder / "stopped").touch()
        os.kill(int((folder / "pid").read_text()), signal.SIGTERM)
    if given.verb == "logs":
        print((folder / "log").read_text())
    return described(folder) if given.verb == "get" else None


def main(words):
    with (STATE / "calls").open("a") as calls:
        print(*words, file=calls)
    faults = (STATE / "faults").read_text().splitlines() if (STATE / "faults").exists() else []
    fault = next((one for one in faults if " ".join(words).startswith(one.partition(":")[0])), "")
    if fault:
        faults.remove(fault)
        (STATE / "faults").write_text("\n".join(faults))
    answer = act(grammar().parse_args(words)) if not fault or fault.endswith(": lose") else None
    if fault:
        sys.exit(f"Error: {fault.partition(': ')[2].replace('lose', 'connection reset')}")
    if answer is not None:
        print(json.dumps(answer))


main(sys.argv[1:])
