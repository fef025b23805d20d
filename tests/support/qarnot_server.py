"""A stand-in for Qarnot's REST API, after its SDK's routes, over a real S3 server. It really runs each task."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import botocore.config

from hpcflow.sandbox import machine
from support import TOKEN, conda_program, eventually

EMAIL = "user@localhost"
FINAL = ("Success", "Failure", "Cancelled")


class Service:
    def __init__(self, s3, storage_url, image_variables, folder):
        self.s3, self.image_variables, self.folder = s3, image_variables, folder
        self.things = {"tasks": {}, "pools": {}}
        self.processes, self.threads = {}, []
        #: Each is (request, what to do instead): a status, or `lose` to act and then drop the reply.
        self.faults = []
        self.variables = {"QARNOT_CLIENT_TOKEN": TOKEN, "QARNOT_STORAGE_URL": storage_url}

    def answer(self, method, path, body):
        kind, _, rest = path.strip("/").partition("/")
        name, _, action = rest.partition("/")
        if kind in ("settings", "info"):
            return 200, {"storage": self.variables["QARNOT_STORAGE_URL"], "email": EMAIL}
        things = self.things[kind]
        if name == "paginate":
            found = [
                one for one in things.values() if any(f'"{tag}"' in json.dumps(body["filter"]) for tag in one["tags"])
            ]
            # The first page is empty, so that whoever does not turn pages finds nothing.
            return 200, {
                "data": found if body.get("token") else [],
                "nextToken": "2",
                "isTruncated": not body.get("token"),
            }
        if not name:
            made = body | {"uuid": str(uuid.uuid4()), "state": "Submitted", "creationDate": "2026-01-01T00:00:00Z"}
            things[made["uuid"]] = made
            if kind == "tasks":
                self.threads.append(threading.Thread(target=self.run, args=[made]))
                self.threads[-1].start()
            return 200, {"uuid": made["uuid"]}
        if name not in things:
            return 404, {"message": "No such task"}
        if action == "close":
            things[name]["state"] = "Closed"
        if action == "abort":
            self.abort(things[name])
        return 200, things[name] if method == "GET" and not action else {}

    def abort(self, task):
        task["aborted"] = True
        for process in self.processes.get(task["uuid"], []):
            process.terminate()

    def run(self, task):
        pool = self.things["pools"].get(task["poolUuid"])
        constants = {one["key"]: one["value"] for one in (pool["constants"] if pool else []) + task["constants"]}
        assert constants["DOCKER_REPO"] and constants["DOCKER_TAG"] and (pool or task)["profile"].startswith("docker")
        resources = Path(self.folder, task["uuid"])
        for resource in task["advancedResourceBuckets"]:
            bucket, prefix = resource["bucketName"], resource["filtering"]["prefixFiltering"]["prefix"]
            for page in self.s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                for key in (entry["Key"] for entry in page.get("Contents", [])):
                    (resources / key).parent.mkdir(parents=True, exist_ok=True)
                    (resources / key).write_bytes(self.s3.get_object(Bucket=bucket, Key=key)["Body"].read())
        task["state"] = "FullyExecuting"
        with ThreadPoolExecutor(min(os.cpu_count(), pool["instanceCount"]) if pool else 1) as machines:
            codes = list(
                machines.map(lambda n: self.instance(task, n, constants, resources), range(task["instanceCount"]))
            )
        task["state"] = "Cancelled" if task.get("aborted") else "Failure" if any(codes) else "Success"

    def instance(self, task, number, constants, resources):
        if task.get("aborted"):
            return 1
        with tempfile.TemporaryDirectory(dir=self.folder) as job:
            subprocess.run(f"cp -al {resources}/data . 2> /dev/null; cp -a {resources}/runs .", shell=True, cwd=job)
            sent = {path: path.stat().st_mtime_ns for path in Path(job).rglob("*")}
            variables = (
                self.image_variables
                | constants
                | {"INSTANCE_ID": str(number), "INSTANCE_COUNT": str(task["instanceCount"])}
            )
            process = subprocess.Popen(shlex.split(constants["DOCKER_CMD"]), cwd=job, env=variables)
            self.processes.setdefault(task["uuid"], []).append(process)
            while True:  # Snapshots, and last the results.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(2)
                ended = process.returncode is not None
                for path in (Path(parent, name) for parent, _, names in os.walk(job) for name in names):
                    with contextlib.suppress(FileNotFoundError):
                        key, changed = str(path.relative_to(job)), path.stat().st_mtime_ns
                        if (
                            re.fullmatch(task["resultsWhitelist"], key)
                            and sent.get(path) != changed
                            and path.name[0] != "."
                        ):
                            self.s3.put_object(Bucket=task["resultBucket"], Key=key, Body=path.read_bytes())
                            sent[path] = changed
                if ended:
                    return process.returncode


def _handler(service):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length") or 0)) or "null")
            fault = next((one for one in service.faults if one[0] == f"{self.command} {self.path}"), None)
            if fault:
                service.faults.remove(fault)
            if self.headers["Authorization"] != TOKEN:
                status, reply = 401, {"message": "Invalid token"}
            elif fault and fault[1] != "lose":
                status, reply = fault[1], {"message": f"refused for {TOKEN}"}
            else:
                status, reply = service.answer(self.command, self.path, body)
            if not fault or fault[1] != "lose":
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    return Handler


@contextlib.contextmanager
def serving(image_variables):
    weed = conda_program("weed")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        identity = {"name": "user", "credentials": [{"accessKey": EMAIL, "secretKey": TOKEN}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, machine.free_ports(len(names)), strict=True))
        options = [f"-{name}={port}" for name, port in ports.items()]
        options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        options += [
            f"-dir={folder}",
            "-s3",
            f"-s3.config={folder}/s3.json",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=50",
        ]
        log = stack.enter_context(Path(folder, "weed.log").open("w"))
        server = stack.enter_context(subprocess.Popen([weed, "server", *options], cwd=folder, stdout=log, stderr=log))
        stack.callback(server.send_signal, signal.SIGKILL)
        url, quick = f"http://127.0.0.1:{ports['s3.port']}", botocore.config.Config(retries={"max_attempts": 0})
        s3 = boto3.client("s3", endpoint_url=url, aws_access_key_id=EMAIL, aws_secret_access_key=TOKEN, config=quick)

        def ready():
            assert server.poll() is None, Path(log.name).read_text()[-2000:]
            with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                return s3.list_buckets()

        eventually(ready)
        service = Service(s3, url, image_variables, folder)
        api = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _handler(service)))
        service.variables["QARNOT_CLUSTER_URL"] = f"http://127.0.0.1:{api.server_port}"
        threading.Thread(target=api.serve_forever, daemon=True).start()
        try:
            yield service
        finally:
            for task in service.things["tasks"].values():
                service.abort(task)
            for thread in service.threads:
                thread.join()
            api.shutdown()
