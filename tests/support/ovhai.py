"""A stand-in for OVHcloud's ovhai, after the guides that docs/reference/ovh.md names. It really runs each job.

Its storage and jobs are in $OVHAI_STATE. Files there change how it behaves:

faults      a line `WORDS: MESSAGE` makes the next command that starts so fail; the message `lose` lets it act first
state       what every job is said to be in
project     whose login it has; if that is empty, it has none
pretend     jobs run nothing, and last until a test writes their `code`
"""

import argparse
import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

CONTAINER = r"([\w.-]+)@(GRA|BHS)"
VOLUME = rf"{CONTAINER}(?:/([^:]*))?:(/[^:]+)(?::(?i:(ro|rw|rwd)))?(?::(cache|no-cache))?"
MOST_OF_FLAVOR = {"ai1-1-cpu": 12, "ai1-1-gpu": 4, "a100-1-gpu": 2, "h100-1-gpu": 4, "l4-1-gpu": 4, "l40s-1-gpu": 4}
#: The API gives its list in pages, and no guide says that ovhai turns them. So this gives only the oldest jobs.
PAGE = 10
AS_ITS_USER = ["unshare", "--user", "--map-user=42420", "--map-group=42420"]


class Refusal(Exception):
    def __str__(self):
        return f"AI Training error: {self.args[0]}"


def like(pattern):
    def matched(text):
        if not (match := re.fullmatch(pattern, text)):
            raise ValueError(text)
        return match

    return matched


def grammar():
    top = argparse.ArgumentParser(prog="ovhai", allow_abbrev=False)
    groups = top.add_subparsers(dest="group", required=True)
    groups.add_parser("config").add_subparsers(required=True).add_parser("set").add_argument("region")
    job = groups.add_parser("job").add_subparsers(dest="verb", required=True)
    run = job.add_parser("run", allow_abbrev=False)
    for name in ("--gpu", "--cpu", "--default-http-port"):
        run.add_argument(name, type=int)
    run.add_argument("--name")
    run.add_argument("--flavor")
    run.add_argument("--timeout", type=like(r"\d+[smh]"))
    run.add_argument("--label", action="append", default=[], type=like(r"([\w.-]+)=([\w.-]+)"))
    run.add_argument("--volume", action="append", default=[], type=like(VOLUME))
    run.add_argument("--unsecure-http", action="store_true")
    run.add_argument("image")
    run.add_argument("command", nargs="+")
    job.add_parser("list").add_argument("-a", action="store_true")
    for verb in ("get", "logs", "stop", "push-data"):
        job.add_parser(verb).add_argument("id")
    for verb in ("run", "list", "get"):
        job.choices[verb].add_argument("--output", choices=["json"], required=True)
    objects = groups.add_parser("bucket").add_subparsers(required=True).add_parser("object").add_subparsers(dest="verb")
    for verb in ("list", "upload", "download"):
        objects.add_parser(verb).add_argument("container", type=like(CONTAINER))
    objects.choices["upload"].add_argument("names", nargs="+")
    objects.choices["download"].add_argument("names", nargs="*")
    for verb in ("list", "download"):
        objects.choices[verb].add_argument("--prefix", default="")
    return top


GRAMMAR = grammar()


def files_in(folder, prefix=""):
    """Nothing says that a link is followed, so none is."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names if name[0] != ".")
    names = (path[len(str(folder)) + 1 :] for path in paths if not os.path.islink(path))
    return sorted(name for name in names if name.startswith(prefix))


def copy(source, target, names):
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).unlink(missing_ok=True)  # It may be a hard link.
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(source / name, target / name)


class Service:
    def __init__(self, state):
        self.state = Path(state)

    def setting(self, name, default):
        return (self.state / name).read_text() if (self.state / name).exists() else default

    @property
    def place(self):
        return [self.setting("project", "mine"), self.setting("region", "GRA")]

    def container(self, name, alias="GRA", project=None):
        return self.state / "storage" / (project or self.place[0]) / alias / name

    def jobs(self):
        """Of every project and region, the oldest first."""
        jobs = [self.described(spec.parent) for spec in self.state.glob("jobs/*/spec")]
        return sorted(jobs, key=lambda job: job["number"])

    def described(self, folder):
        job = json.loads((folder / "spec").read_text())
        code = int((folder / "code").read_text()) if (folder / "code").exists() else None
        if code is not None and not (folder / "finalized").exists():
            self.push(folder, job)
            (folder / "finalized").touch()
        stopped = (folder / "stopped").exists()
        ending = "INTERRUPTED" if stopped else "FAILED" if code else "DONE"
        state = ending if code is not None else "INTERRUPTING" if stopped else "RUNNING"
        status = {"state": self.setting("state", state), "exitCode": code, "url": f"https://{folder.name}.job.invalid"}
        return job | {"id": folder.name, "status": status | {"info": {"message": self.setting("info", "")}}}

    def push(self, folder, job):
        for volume in (re.fullmatch(VOLUME, one) for one in job["spec"]["volumes"]):
            if (volume[5] or "ro").lower() != "ro":
                mount = (folder / volume[4].lstrip("/")).resolve()
                copy(mount, self.container(volume[1], volume[2], job["place"][0]), files_in(mount))

    def mount(self, folder, volume):
        mount, container = folder / volume[4].lstrip("/"), self.container(volume[1], volume[2])
        container.mkdir(parents=True, exist_ok=True)  # One that is missing is made.
        names = files_in(container, volume[3] or "")
        if volume[6] != "cache":
            return copy(container, mount, names)
        cached = self.state.joinpath("cache", *self.place, volume[1], f"of-{volume[3] or ''}".replace("/", "%"))
        if not cached.exists():  # What is in the cache is never synchronised again.
            copy(container, cached, names)
        mount.parent.mkdir(parents=True, exist_ok=True)
        return mount.symlink_to(cached)

    def start(self, given):
        gpus = 1 if given.gpu is None and given.cpu is None else given.gpu
        flavor = given.flavor or ("ai1-1-gpu" if gpus else "ai1-1-cpu")
        if flavor not in MOST_OF_FLAVOR:
            raise Refusal(f"request error: 400: flavor {flavor} not found")
        if flavor.endswith("gpu") != bool(gpus) or (gpus or given.cpu) > MOST_OF_FLAVOR[flavor]:
            raise Refusal(f"request error: 400: these resources do not fit the flavor {flavor}")
        folder = self.state / "jobs" / str(uuid.uuid4())
        folder.mkdir(parents=True)
        for volume in given.volume:
            self.mount(folder, volume)
        spec = {
            "image": given.image,
            "command": given.command,
            "labels": dict(one.groups() for one in given.label),
            "resources": {"gpu": gpus, "cpu": given.cpu, "flavor": flavor},
            "unsecureHttp": given.unsecure_http,
            "volumes": [one[0] for one in given.volume],
            "defaultHttpPort": given.default_http_port,
        }
        number = len(list(folder.parent.iterdir()))
        (folder / "spec").write_text(json.dumps({"spec": spec, "place": self.place, "number": number}))
        (folder / "log").touch()
        if not (self.state / "pretend").exists():
            self.launch(folder, given)
        return self.described(folder)

    def launch(self, folder, given):
        # The job's own network is this machine's loopback, and a port that is free.
        inside = {"--bind_all": "--host=127.0.0.1", str(given.default_http_port): "0"}
        command = [inside.get(word) or re.sub("^/workspace", f"{folder}/workspace", word) for word in given.command]
        user = AS_ITS_USER if can_change_user() else []
        script = '"$@" &> log & echo $! > pid; wait $!; echo $? > ended; mv ended code'
        subprocess.Popen(
            ["bash", "-c", script, "job", *user, *command],
            cwd=folder,
            env=json.loads((self.state / "image.json").read_text()),  # That user has no HOME.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def job(self, given):
        if given.verb == "run":
            return json.dumps(self.start(given))
        jobs = [job for job in self.jobs() if job["place"] == self.place]
        if given.verb == "list":
            return json.dumps([job for job in jobs if given.a or job["status"]["exitCode"] is None][:PAGE])
        job, folder = next((job for job in jobs if job["id"] == given.id), None), self.state / "jobs" / given.id
        if job is None:
            raise Refusal("request error: 404: job not found")
        if given.verb in ("get", "logs"):
            return json.dumps(job) if given.verb == "get" else (folder / "log").read_text()
        if job["status"]["exitCode"] is not None or (given.verb == "push-data" and (folder / "stopped").exists()):
            raise Refusal("request error: 400: the job is not running")
        if given.verb == "push-data":
            self.push(folder, job)
            return ""
        (folder / "stopped").touch()
        if (self.state / "pretend").exists():
            (folder / "code").write_text("143")
        else:
            os.kill(int((folder / "pid").read_text()), signal.SIGTERM)
        return ""

    def bucket(self, given, cwd):
        self.jobs()  # Those that have ended have sent their files.
        container = self.container(*given.container.groups())
        if given.verb == "upload":
            copy(cwd, container, [name for name in given.names if not (cwd / name).is_symlink()])
            return ""
        if not container.exists():
            raise Refusal("request error: 404: container not found")
        names = files_in(container, given.prefix)
        if given.verb == "download":
            copy(container, cwd, given.names or names)
            return ""
        rows = [f"2026-01-01T00:00:00.000000 1.0 KiB {name} Object {'e' * 32}\n" for name in names]
        return "".join(["DATE BYTES NAME DESCRIPTION ETAG\n", *rows])

    def answer(self, words, cwd):
        given = GRAMMAR.parse_args(words)
        if given.group == "config":
            (self.state / "region").write_text(given.region)
            config = Path(os.environ["XDG_CONFIG_HOME"], "ovhai", "config.json")
            config.parent.mkdir(parents=True, exist_ok=True)
            config.write_text(json.dumps({"current_config_name": given.region}))
            return ""
        if not self.place[0]:
            raise Refusal("not authenticated")
        return self.job(given) if given.group == "job" else self.bucket(given, Path(cwd))


def can_change_user():
    return shutil.which("unshare") and not subprocess.run([*AS_ITS_USER, "true"], capture_output=True).returncode


def main(words):
    service = Service(os.environ["OVHAI_STATE"])
    with (service.state / "calls").open("a") as calls:
        fcntl.flock(calls, fcntl.LOCK_EX)  # One command at a time.
        print(*words, file=calls, flush=True)
        faults = service.setting("faults", "").splitlines()
        fault = next((one for one in faults if " ".join(words).startswith(one.partition(":")[0])), "")
        if fault:
            faults.remove(fault)
            (service.state / "faults").write_text("\n".join(faults))
        try:
            answer = service.answer(words, Path.cwd()) if not fault or fault.endswith(": lose") else ""
            if fault:
                raise Refusal(fault.partition(": ")[2].replace("lose", "error sending request: connection reset"))
        except Refusal as refusal:
            sys.exit(str(refusal))
    print(answer, end="")


if __name__ == "__main__":
    main(sys.argv[1:])
