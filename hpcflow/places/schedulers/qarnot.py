"""Qarnot, through its Python SDK. One bucket holds every area, each under its own prefix."""

import contextlib
import json
import logging
import os
import re
import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hpcflow.findings import HpcflowError, InputError
from hpcflow.places import returns
from hpcflow.places.provider import Job, Result, Store, Unavailable, machines, patiently
from hpcflow.places.returns import Need
from hpcflow.places.schedulers.cloud import Cloud
from hpcflow.places.state import JobState
from hpcflow.planning.plan import Plan

_TOKEN, _CONFIG = "QARNOT_CLIENT_TOKEN", "~/.config/qarnot.conf"
_WAITING = ("UnSubmitted", "Submitted", "PartiallyDispatched", "FullyDispatched")
_RUNNING = ("PartiallyExecuting", "FullyExecuting", "UploadingResults", "DownloadingResults", "PendingCancel")
_ENDED = {"Success": "COMPLETED", "Failure": "FAILED", "Cancelled": "CANCELLED", "PendingDelete": "CANCELLED"}
_SNAPSHOT_SECONDS = 30
_MOST_INSTANCES = 2048


def _request(job: Job) -> dict[str, Any]:
    """In the words of Qarnot's REST API."""
    plan, cloud = job.plan, job.plan.cloud
    assert cloud and plan.container
    if job.instances > _MOST_INSTANCES:
        raise InputError(
            "map", f"Qarnot runs an instance for each input, and the limit is {_MOST_INSTANCES}", "give fewer"
        )
    repository, tag = re.fullmatch(r"(.+?)(?::([\w.-]+))?", plan.container.image).groups("latest")  # type: ignore[union-attr]
    image = {"DOCKER_REPO": repository, "DOCKER_TAG": tag}
    profile = cloud.gpu_profile if plan.gpus_per_node else cloud.profile
    own = {"name": plan.job_name, "shortname": job.id, "tags": ["hpcflow", job.id]}
    results = f"(?!code/|{returns.SENT})"
    task = own | {
        "instanceCount": job.instances,
        "constants": {"DOCKER_CMD": shlex.join(job.command(".")), **({} if machines(plan) else image)},
        "bucket": cloud.bucket,
        "resourcePrefixes": [f"{area}/" for area in (job.area, *job.data)],
        "resultsWhitelist": f".*{job.area}/({results}).*",
    }
    if not machines(plan):
        return {"task": task | {"profile": profile}}
    pool = own | {"shortname": f"{job.id}-pool", "profile": profile, "constants": image}
    return {"pool": pool | {"instanceCount": min(machines(plan), job.instances)}, "task": task}


class Qarnot(Cloud):
    def connect(self, plan: Plan) -> "Service":
        return Service(plan)

    def in_words(self, job: Job) -> str:
        return json.dumps(_request(job), indent=2)


class Service:
    def __init__(self, plan: Plan) -> None:
        try:
            import qarnot
        except ImportError:
            raise HpcflowError(
                "cloud", "Qarnot's SDK is not installed", "in hpcflow's clone: pip install '.[qarnot]'"
            ) from None
        config = None if os.environ.get(_TOKEN) else os.path.expanduser(_CONFIG)
        if config and not os.path.isfile(config):
            raise InputError("cloud", "there is no token for Qarnot", f"export {_TOKEN}, or put it in {_CONFIG}")
        assert plan.cloud
        self._bucket, self._reply = plan.cloud.bucket, None
        # The SDK would repeat a submission whose reply was lost, so all repeating is done here.
        settings = {"retry_count": 0, "cluster_timeout": 60, "logger": logging.getLogger("hpcflow.qarnot")}
        self._connection: Any = None
        self._connection = self._ask(lambda: qarnot.Connection(config, **settings))
        self._connection.timeout = self._connection.timeout or 60
        self._connection._http.hooks["response"].append(self._note)  # Its exceptions carry no status.
        self._storage = self._connection.s3client

    def _note(self, reply: Any, **_: Any) -> None:
        self._reply = reply

    def _once(self, action: Callable[[], Result]) -> Result:
        import botocore.exceptions
        import requests
        from boto3.exceptions import Boto3Error
        from qarnot import exceptions

        self._reply = None
        try:
            return action()
        except exceptions.UnauthorizedException:
            raise HpcflowError(
                "cloud", "Qarnot refused the token; it may have expired", f"make a new one, and set {_TOKEN}"
            ) from None
        except exceptions.NotEnoughCreditsException:
            raise HpcflowError(
                "cloud", "the Qarnot account has too little credit", "add some, and repeat the command"
            ) from None
        except (exceptions.MaxTaskException, exceptions.MaxPoolException):
            raise HpcflowError(
                "cloud", "the Qarnot account is at its limit of tasks or pools", "delete finished ones in its console"
            ) from None
        except (requests.RequestException, botocore.exceptions.BotoCoreError) as failure:
            raise Unavailable(f"Qarnot did not answer ({type(failure).__name__})") from None
        except (botocore.exceptions.ClientError, Boto3Error) as failure:
            raise HpcflowError(
                "cloud", f"Qarnot's storage refused: {self._said(failure)}", "check the token and the quota"
            ) from None
        except (exceptions.QarnotException, ValueError, KeyError) as failure:
            status = 503 if self._reply is None else self._reply.status_code
            if status == 429 or status >= 500:
                wait = "" if self._reply is None else self._reply.headers.get("Retry-After", "")
                raise Unavailable(
                    f"Qarnot is busy or down: {self._said(failure)}", int(wait) if wait.isdecimal() else 0
                ) from None
            raise HpcflowError("cloud", f"Qarnot refused: {self._said(failure)}", "see its console") from None

    def _said(self, failure: object) -> str:
        token = os.environ.get(_TOKEN) or (self._connection and self._connection._http.headers["Authorization"])
        return str(failure).removeprefix("Error: ").replace(token, "TOKEN")[:300] if token else type(failure).__name__

    def _ask(self, action: Callable[[], Result]) -> Result:
        return patiently(lambda: self._once(action))

    def _listed(self, prefix: str) -> dict[str, str]:
        def pages() -> list[Any]:
            return list(self._storage.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix))

        return {entry["Key"]: entry["ETag"] for page in self._ask(pages) for entry in page.get("Contents", [])}

    def _make_bucket(self) -> None:
        if self._bucket not in [bucket["Name"] for bucket in self._ask(self._storage.list_buckets).get("Buckets", [])]:
            self._ask(lambda: self._connection.create_bucket(self._bucket))

    def stored(self, area: str) -> set[str]:
        self._make_bucket()
        return {key.removeprefix(f"{area}/") for key in self._listed(f"{area}/")}

    def upload(self, area: str, files: dict[str, Path]) -> None:
        def send(name: str) -> None:
            self._ask(lambda: self._storage.upload_file(str(files[name]), self._bucket, f"{area}/{name}"))

        self._make_bucket()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, files))

    def download(self, area: str, need: Need, versions: dict[str, str], store: Store) -> dict[str, str]:
        def fetch(name: str) -> None:
            self._ask(lambda: store(name, self._storage.get_object(Bucket=self._bucket, Key=f"{area}/{name}")["Body"]))

        there = {key.removeprefix(f"{area}/"): version for key, version in self._listed(f"{area}/").items()}
        wanted = re.compile(returns.pattern(need), re.DOTALL)
        new = {name: version for name, version in there.items() if wanted.fullmatch(name) and not name.endswith("/")}
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(fetch, [name for name in new if versions.get(name) != new[name]]))
        return versions | new

    def find(self, job_id: str) -> str | None:
        return next(
            (str(task.uuid) for task in self._ask(lambda: list(self._connection.all_tasks(tags=[job_id])))), None
        )

    def _open_pools(self, job_id: str) -> list[Any]:
        pools = self._connection.all_pools(tags=[job_id])
        return [pool for pool in pools if pool.state not in ("Closing", "Closed", "Failure", "PendingDelete")]

    def start(self, job: Job) -> str:
        request = _request(job)
        try:
            pool = self._ask(lambda: self._pool(job.id, request["pool"])) if "pool" in request else None
            return self._ask(lambda: self._task(job.id, request["task"], pool))
        except BaseException:
            self.release(job.id)
            raise

    def _pool(self, job_id: str, wanted: dict[str, Any]) -> Any:
        earlier = list(self._connection.all_pools(tags=[job_id]))
        if still_open := self._open_pools(job_id):
            return still_open[0]
        shortname = wanted["shortname"] + (f"-{len(earlier) + 1}" if earlier else "")  # A closed one keeps its name.
        pool = self._connection.create_pool(wanted["name"], wanted["profile"], wanted["instanceCount"], shortname)
        pool.constants, pool.tags = wanted["constants"], wanted["tags"]
        pool.submit()
        return pool

    def _task(self, job_id: str, wanted: dict[str, Any], pool: Any) -> str:
        from qarnot.advanced_bucket import BucketPrefixFiltering
        from qarnot.bucket import Bucket

        if earlier := list(self._connection.all_tasks(tags=[job_id])):
            return str(earlier[0].uuid)
        bucket = Bucket(self._connection, wanted["bucket"], create=False)
        task = self._connection.create_task(
            wanted["name"], pool or wanted["profile"], wanted["instanceCount"], wanted["shortname"]
        )
        task.constants, task.tags, task.results = wanted["constants"], wanted["tags"], bucket
        task.resources = [bucket.with_filtering(BucketPrefixFiltering(prefix)) for prefix in wanted["resourcePrefixes"]]
        task.results_whitelist = task.snapshot_whitelist = wanted["resultsWhitelist"]
        task.upload_results_on_cancellation = True
        task.snapshot(_SNAPSHOT_SECONDS)
        task.submit()
        return str(task.uuid)

    def _retrieved(self, theirs: str) -> Any:
        from qarnot.exceptions import MissingTaskException

        def retrieve() -> Any:
            with contextlib.suppress(MissingTaskException):
                return self._connection.retrieve_task(theirs)

        return self._ask(retrieve)

    def state(self, theirs: str) -> JobState:
        task = self._retrieved(theirs)
        if task is None:  # It has been deleted there.
            return JobState("ended")
        state, status = self._ask(lambda: (task.state, task.status))
        if state in _ENDED:
            return JobState("ended", _ENDED[state])
        if state in _WAITING:
            return JobState("pending", f"Qarnot has it as {state}")
        if state not in _RUNNING:
            return JobState("running", f"Qarnot has it as {state}, which hpcflow does not know")
        ranges = {"succeeded": status.succeeded_range, "failed": status.failed_range} if status else {}
        instances = "; ".join(f"{name}: {text}" for name, text in ranges.items() if text)
        return JobState("running", instances and f"of {task.instancecount} instances, {instances}")

    def log(self, theirs: str) -> str:
        task = self._retrieved(theirs)
        errors = [f"error: Qarnot says: {error.message}\n" for error in task.errors] if task else []
        return self._said(self._ask(task.stderr) if task else "") + "".join(map(self._said, errors))

    def stop(self, theirs: str) -> None:
        if task := self._retrieved(theirs):
            self._ask(lambda: task.state in _ENDED or task.abort())

    def release(self, job_id: str) -> None:
        self._ask(lambda: [pool.close() for pool in self._open_pools(job_id)])
