"""Qarnot, through its Python SDK. One bucket holds every area, each under its own prefix."""

import contextlib
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hpcflow.findings import HpcflowError, warning
from hpcflow.places import returns
from hpcflow.places.provider import Job, NoSuchJob, Store, Unavailable
from hpcflow.places.returns import Need
from hpcflow.places.schedulers.cloud import Cloud
from hpcflow.places.schedulers.qarnot_connection import TOKEN, Refused, connect
from hpcflow.places.schedulers.qarnot_request import registry_login, request
from hpcflow.places.state import JobState
from hpcflow.places.submission import Submission
from hpcflow.planning.plan import Plan

_WAITING = ("UnSubmitted", "Submitted", "PartiallyDispatched", "FullyDispatched")
_EXECUTING = ("PartiallyExecuting", "FullyExecuting")
_ENDING = ("UploadingResults", "DownloadingResults", "PendingCancel")
_ENDED = {"Success": "COMPLETED", "Failure": "FAILED", "Cancelled": "CANCELLED", "PendingDelete": "CANCELLED"}
_POOL_IS_OVER = ("Closing", "Closed", "Failure", "PendingDelete")
_SNAPSHOT_SECONDS = 30
_log = logging.getLogger("hpcflow")
_with_snapshots: set[str] = set()  # Asking again at every look might start the interval anew each time.


class Qarnot(Cloud):
    def connect(self, plan: Plan) -> "Service":
        return Service(plan)

    def in_words(self, job: Job) -> str:
        return json.dumps(request(job, shown=True), indent=2)

    def submit(self, submission: Submission) -> str:
        if login := registry_login(submission.runs[0].plan):  # Half a login is refused before anything is uploaded.
            _log.info("Qarnot will pull the image as %s.", login[0])
        return super().submit(submission)


class Service:
    def __init__(self, plan: Plan) -> None:
        assert plan.cloud
        self._bucket, self._connection = plan.cloud.bucket, connect()
        self._api, self._storage, self._ask = self._connection.api, self._connection.storage, self._connection.ask

    def _listed(self, prefix: str) -> dict[str, str]:
        def pages() -> list[Any]:
            return list(self._storage.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix))

        return {entry["Key"]: entry["ETag"] for page in self._ask(pages) for entry in page.get("Contents", [])}

    def _make_bucket(self) -> None:
        if self._bucket in [bucket["Name"] for bucket in self._ask(self._storage.list_buckets).get("Buckets", [])]:
            return
        try:
            self._ask(lambda: self._storage.create_bucket(Bucket=self._bucket))
        except Refused as refusal:
            if refusal.status not in ("BucketAlreadyOwnedByYou", "BucketAlreadyExists"):  # after a lost reply
                raise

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
        for task in self._ask(lambda: list(self._api.all_tasks(tags=[job_id]))):
            self._want_snapshots(task)
            return str(task.uuid)
        return None

    def _open_pools(self, job_id: str) -> list[Any]:
        return [pool for pool in self._api.all_pools(tags=[job_id]) if _as_read(pool).state not in _POOL_IS_OVER]

    def start(self, job: Job) -> str:
        wanted = request(job)
        try:
            pool = self._ask(lambda: self._pool(job.id, wanted["pool"])) if "pool" in wanted else None
            task = self._ask(lambda: self._task(job.id, wanted["task"], pool))
        except BaseException:
            if "pool" in wanted:
                self._release_or_warn(job.id)
            raise
        self._want_snapshots(task)
        return str(task.uuid)

    def _release_or_warn(self, job_id: str) -> None:
        try:
            self.release(job_id)
        except HpcflowError as failure:
            message = f"the pool {job_id}-pool may still be open: {failure.finding.message}"
            _log.warning("%s", warning("cloud", message, "repeat the command, or close it in Qarnot's console"))

    def _pool(self, job_id: str, wanted: dict[str, Any]) -> Any:
        from qarnot.scaling import Scaling

        earlier = [_as_read(pool) for pool in self._api.all_pools(tags=[job_id])]
        if still_open := [pool for pool in earlier if pool.state not in _POOL_IS_OVER]:
            return still_open[0]
        shortname = wanted["shortname"] + (f"-{len(earlier) + 1}" if earlier else "")  # A closed one keeps its name.
        pool = self._api.create_pool(wanted["name"], wanted["profile"], wanted["instanceCount"], shortname)
        pool.constants, pool.tags = wanted["constants"], wanted["tags"]
        pool.scaling = Scaling.from_json(wanted["scaling"])
        return _submitted(pool)

    def _task(self, job_id: str, wanted: dict[str, Any], pool: Any) -> Any:
        from qarnot.advanced_bucket import BucketPrefixFiltering
        from qarnot.bucket import Bucket

        if earlier := list(self._api.all_tasks(tags=[job_id])):
            return earlier[0]
        bucket = Bucket(self._api, wanted["bucket"], create=False)
        where = pool or wanted["profile"]
        task = self._api.create_task(wanted["name"], where, wanted["instanceCount"], wanted["shortname"])
        task.constants, task.tags, task.results = wanted["constants"], wanted["tags"], bucket
        task.resources = [bucket.with_filtering(BucketPrefixFiltering(prefix)) for prefix in wanted["resourcePrefixes"]]
        task.results_whitelist = task.snapshot_whitelist = wanted["resultsWhitelist"]
        task.upload_results_on_cancellation = True
        return _submitted(task)

    def _want_snapshots(self, task: Any) -> None:
        """They take a request of their own. If it fails the task still runs, and each look at its state asks again."""
        if task.uuid in _with_snapshots or _as_read(task).snapshot_interval or task.state in (*_ENDING, *_ENDED):
            return
        try:
            self._ask(lambda: task.snapshot(_SNAPSHOT_SECONDS))
        except HpcflowError as failure:
            message = f"the task's logs and checkpoints are not yet saved while it runs: {failure.finding.message}"
            _log.warning("%s", warning("cloud", message, "run `hpcflow status`, which asks Qarnot again to save them"))
        else:
            _with_snapshots.add(task.uuid)

    def _retrieved(self, theirs: str) -> Any:
        try:
            return _as_read(self._ask(lambda: self._api.retrieve_task(theirs)))
        except Refused as refusal:
            if refusal.status != 404:
                raise
            message = f"Qarnot does not know task {theirs} ({refusal.finding.message})"
            raise NoSuchJob(message, f"check that {TOKEN} belongs to the account that started it") from None

    def state(self, theirs: str) -> JobState:
        task = self._retrieved(theirs)
        state, status = task.state, task.status
        if state in _ENDED:
            return JobState("ended", _ENDED[state])
        self._want_snapshots(task)
        if state in _WAITING:
            return JobState("pending", "; ".join([f"Qarnot reports the state {state}", *self._errors(task)]))
        if state not in (*_EXECUTING, *_ENDING):
            return JobState("running", f"Qarnot reports the state {state}, which hpcflow does not know")
        ranges = {"succeeded": status.succeeded_range, "failed": status.failed_range} if status else {}
        instances = "; ".join(f"{name}: {text}" for name, text in ranges.items() if text)
        return JobState("running", instances and f"of {task.instancecount} instances, {instances}")

    def _errors(self, task: Any) -> list[str]:
        """Its pool's too, since it is the pool that pulls the image."""
        errors = list(task.errors)
        if task._pool_uuid:  # `task.pool` would ask again at each use.
            with contextlib.suppress(Refused):
                errors += _as_read(self._ask(lambda: self._api.retrieve_pool(task._pool_uuid))).errors
        return [self._connection.said(error.message) for error in errors]

    def log(self, theirs: str) -> str:
        task = self._retrieved(theirs)
        lines = self._connection.said(self._ask(task.stderr)).splitlines()
        return "".join(f"{line}\n" for line in [*lines, *(f"error: Qarnot says: {one}" for one in self._errors(task))])

    def stop(self, theirs: str) -> None:
        task = self._retrieved(theirs)

        def abort() -> None:
            refusal = None
            try:
                task.abort()
            except Refused as failure:  # As it is for a task that has ended meanwhile.
                refusal = failure
            task.update(True)
            if task.state not in (*_ENDING, *_ENDED):
                raise refusal or Unavailable(
                    f"Qarnot was told to stop task {theirs}, but its state is still {task.state}"
                )

        if task.state not in _ENDED:
            self._ask(abort)

    def release(self, job_id: str) -> None:
        def close() -> None:
            for pool in self._open_pools(job_id):
                pool.close()
                if pool.state not in _POOL_IS_OVER:
                    raise Unavailable(f"Qarnot was told to close pool {pool.uuid}, but its state is still {pool.state}")

        self._ask(close)


def _as_read(thing: Any) -> Any:
    """Otherwise reading one of a task's or a pool's attributes may make a request, whose failure nobody expects."""
    thing.auto_update, thing._is_summary = False, False
    return thing


def _submitted(thing: Any) -> Any:
    thing.submit()
    if not thing.uuid:
        raise Unavailable("Qarnot's reply had no id of a task or pool")
    return _as_read(thing)
