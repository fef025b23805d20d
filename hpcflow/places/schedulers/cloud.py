"""What clouds share: upload, start one container, and never start it twice. A `Provider` speaks to each."""

import contextlib
import logging
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hpcflow.bash.templates import joined, piece
from hpcflow.environments.containers import is_file
from hpcflow.findings import Finding, HpcflowError, InputError, Unanswered, warning
from hpcflow.places.provider import LOG, Job, NoSuchJob, NotStarted, Provider, machines
from hpcflow.places.returns import Need
from hpcflow.places.scheduler import Scheduler
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.places.transports import bucket
from hpcflow.planning.plan import Plan
from hpcflow.planning.planner import OF_A_QUEUE, Draft, Shell, Terms
from hpcflow.planning.request import Request
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import Mirror
from hpcflow.sites.schema import Site

# Official images that users have found to see no GPU. docs/reference/clouds.md has the reports.
_DOUBTED_IMAGES = r"(docker\.io/)?tensorflow/tensorflow:(2\.15\.0|2\.1[89]\.\d+|latest)-gpu(-jupyter)?"


class Cloud(Scheduler):
    ignores = OF_A_QUEUE
    most_gpus_unasked = 1  # Each is paid for.
    longest_pause_seconds = 15  # Asking is also what fetches its files.
    #: Whether a job may get a run's area as an earlier job left it, without what has been uploaded since.
    caches_runs = False
    transport: bucket.Bucket

    def __init__(self) -> None:
        self.transport = bucket.Bucket(self.connect, self.caches_runs)

    @abstractmethod
    def connect(self, plan: Plan) -> Provider: ...

    @abstractmethod
    def in_words(self, job: Job) -> str:
        """The request that starts it."""

    def region(self) -> str | None:
        """Where jobs are started and looked for now, if the user can change that."""
        return None

    def remarks(self, plan: Plan) -> Iterator[Finding]:
        if plan.gpus_per_node and plan.container and re.fullmatch(_DOUBTED_IMAGES, plan.container.image):
            message = f"{plan.container.image} is reported to find no GPU; if that is true, the job will fail"
            fix = "use tensorflow/tensorflow:2.17.0-gpu; for Keras 2, add tf-keras to that image and use --image"
            yield warning("image", message, fix)

    def check(self, request: Request, site: Site) -> None:
        if (request.nodes or 1) > 1 and not _starts_each_input(request, site):
            message = (
                f"{site.title} gives a job one machine, with no network to others, so it cannot train across nodes"
            )
            raise InputError("limits", message, "leave out --nodes, and use more GPUs on one machine")
        if request.image and is_file(request.image):
            raise InputError("image", f"{site.title} cannot start an image from a file", "use an image in a registry")
        if request.settings is not None:
            raise InputError("sweep", f"{site.title} has no job arrays", "start each point with `hpcflow run`")
        if own := next((name for name in ("venv", "conda", "module", "requirements") if getattr(request, name)), None):
            raise InputError("environment", f"{site.title} runs only images, so it cannot use --{own}", "use --image")
        if secret := next((entry for entry in request.env if "=" not in entry), None):
            message = f"{site.title} would store the value of {secret} with the job"
            raise InputError("environment", message, f"if the value is not a secret, use --env {secret}=VALUE")

    def terms(self, draft: Draft) -> Terms:
        terms = replace(super().terms(draft), cloud=draft.site.cloud)
        if _starts_each_input(draft.request, draft.site):
            return replace(terms, launcher=terms.launcher._replace(words=("env",)))
        return terms

    def shell(self, plan: Plan) -> Shell:
        making = piece("cloud/instance.sh") if machines(plan) else 'mkdir "attempt_$n"'
        start = joined([piece("cloud/attempt.sh"), making, 'describe > "attempt_$n/attempt.json"']).rstrip()
        # A pool's instances share one attempt, so the end of one must not stop the others.
        return replace(super().shell(plan), start=start, on_term="signalled=1" if machines(plan) else "pass_on stop")

    def advice(self, folder: RunFolder) -> str:
        """With what a submission would send now. It connects to nothing."""
        job = _next_job(folder)
        uploads = [f"upload {source} -> {area}" for area, source in {job.area: folder.path, **job.data}.items()]
        return "\n".join(["This would be sent:", *uploads, self.in_words(job), super().advice(folder)])

    def attended(self, plan: Plan) -> bool:
        """An open pool is billed."""
        return machines(plan) > 0

    def log_name(self, job_id: str) -> str:
        return LOG

    def submit(self, submission: Submission) -> str:
        (folder,) = submission.runs
        if submission.after:
            raise InputError(
                "usage", f"{folder.plan.site_title} cannot make a job wait for another", "leave out --after"
            )
        mirror, job_id = Mirror(folder.path), bucket.next_job_id(folder)
        looked = mirror["reply_awaited"]
        self._settle(folder)
        if bucket.last_job_id(folder) != job_id:
            if mirror["jobs"] and not looked:
                self.transport.download(folder, Need.STATE)  # Its attempt follows those that are there.
            job = _next_job(folder)
            if not job.instances:
                message = f"every input of {folder.shell_path} is done already"
                raise InputError("map", message, "to do them all again, use another --out")
            mirror.update(unreported=not mirror["jobs"] or mirror["unreported"])
            provider = self.connect(folder.plan)
            _record(folder, job_id, (not looked and provider.find(job_id)) or self._start(submission, provider, job))
        if theirs := mirror["jobs"][job_id]:
            logging.getLogger("hpcflow").info("At %s, the job's id is %s.", folder.plan.site_title, theirs)
        return job_id

    def _start(self, submission: Submission, provider: Provider, job: Job) -> str:
        mirror = Mirror(submission.runs[0].path)
        self.transport.push(submission)
        earlier = mirror["reply_awaited"]
        mirror.update(reply_awaited=job.id, region=self.region())
        try:
            return provider.start(job)
        except NotStarted:
            mirror.update(reply_awaited=earlier)
            raise

    def _settle(self, folder: RunFolder) -> None:
        """Records a job that did start, though the reply was lost. Raises if that cannot be told."""
        mirror = Mirror(folder.path)
        if not (awaited := mirror["reply_awaited"]):
            return
        if theirs := self.connect(folder.plan).find(awaited):
            _record(folder, awaited, theirs)
            return
        self.transport.download(folder, Need.STATE)
        if any(attempt.job_id == awaited for attempt in folder.attempts()):  # It has run, though it is not listed.
            _record(folder, awaited, "")
        elif mirror["region"] not in (None, self.region()):
            message = f"a job may have started in {mirror['region']}, but you now use another region"
            raise Unanswered("cloud", f"{message}; go back to that region, and repeat the command")

    def states(self, jobs: Jobs) -> list[JobState]:
        """Also releases what those that have ended still hold."""
        return [self._state(folder) for folder, _ in jobs]

    def _state(self, folder: RunFolder) -> JobState:
        self._settle(folder)
        if not (job_id := bucket.last_job_id(folder)):
            return JobState("unknown")
        if ending := _ending(folder, job_id):
            return JobState("ended", ending)  # It is asked about only because a later one may have started.
        provider = self.connect(folder.plan)
        try:
            state = provider.state(_theirs(folder, provider, job_id))
        except NoSuchJob as failure:
            return self._without_its_word(folder, failure)
        if state.phase == "ended":
            provider.release(job_id)
        return state

    def _without_its_word(self, folder: RunFolder, failure: NoSuchJob) -> JobState:
        """Only the exit code that the job itself has stored shows that it is over. A pool has one for each instance."""
        with contextlib.suppress(HpcflowError):  # Another login does not see its storage either.
            self.transport.download(folder, Need.STATE)
        attempt = folder.latest()[1]
        if attempt and attempt.ended and not machines(folder.plan):
            return JobState("unknown")
        said = f"{failure.finding.message}, so hpcflow cannot tell whether it has ended; {_way_on(folder, failure)}"
        return JobState("running" if attempt else "pending", said, stale=True)

    def strays(self, folders: Sequence[RunFolder]) -> Jobs:
        """Those that the folder's own files do not name yet."""
        named = {folder: folder.latest()[0] for folder in folders}
        for folder in folders:
            self._settle(folder)
        jobs = [(folder, job_id) for folder in folders if (job_id := bucket.last_job_id(folder))]
        return [(one, job_id) for one, job_id in jobs if job_id != named[one] and _ending(one, job_id) is None]

    def cancel(self, jobs: Jobs) -> None:
        for folder, job_id in dict(jobs).items():  # A folder has one job at a time, and the later is the one.
            provider = self.connect(folder.plan)
            try:
                provider.stop(_theirs(folder, provider, job_id))
            except NoSuchJob as failure:
                message = f"{failure.finding.message}, so it could not be stopped"
                raise NoSuchJob(message, _way_on(folder, failure)) from None
            finally:
                provider.release(job_id)


def _ending(folder: RunFolder, job_id: str) -> str | None:
    endings: dict[str, str] = Mirror(folder.path)["ended"] or {}
    return endings.get(job_id)


def _theirs(folder: RunFolder, provider: Provider, job_id: str) -> str:
    """The provider's own id, which is not on record for a job that only its files have shown."""
    if theirs := Mirror(folder.path)["jobs"].get(job_id) or provider.find(job_id):
        return str(theirs)
    raise NoSuchJob(f"{folder.plan.site_title} does not list job {job_id}", "use the login and region that started it")


def _way_on(folder: RunFolder, failure: NoSuchJob) -> str:
    return f"{failure.finding.fix}; if it has been deleted there, run: hpcflow cancel --gone {folder.shell_path}"


def _starts_each_input(request: Request, site: Site) -> bool:
    return site.cloud.pools and request.inputs is not None


def _next_job(folder: RunFolder) -> Job:
    plan, instances = folder.plan, len(bucket.left_to_do(folder)) if machines(folder.plan) else 1
    area, data = bucket.area_of(folder), bucket.data_areas(plan)
    return Job(bucket.next_job_id(folder), plan, area, data, bucket.next_attempt(folder), instances)


def _record(folder: RunFolder, job_id: str, theirs: str) -> None:
    mirror, before = Mirror(folder.path), [one for one in folder.attempts() if one.job_id != job_id]
    folder.record_submission(job_id, len(before), via=folder.plan.scheduler)
    mirror.update(jobs=(mirror["jobs"] or {}) | {job_id: theirs}, reply_awaited=None)
