"""Climbs the rungs, mends those that fail, and stops at one that it cannot mend."""

import functools
import logging
import os
import re
from collections.abc import Callable, Iterable
from functools import partial

from hpcflow import secrets
from hpcflow.checkup import admission, on_nodes, software, wording
from hpcflow.checkup.candidate import Candidate, Change
from hpcflow.checkup.login import Login
from hpcflow.checkup.report import RUNGS, Rung, State
from hpcflow.checkup.search import Alternatives, Attempt, Failure, OutOfReach, Search
from hpcflow.checkup.trials import Trial, Trials
from hpcflow.findings import Unanswered
from hpcflow.sites.modules import Catalogue
from hpcflow.slurm.inventory import Inventory

_log = logging.getLogger("hpcflow")


class _Stuck(Exception):
    """A rung has failed, and has been noted."""


class Ladder:
    def __init__(self, candidate: Candidate, login: Login, live: Inventory) -> None:
        self.candidate, self._login, self._live = candidate, login, live
        self.trials = Trials(login)
        self.note: str | None = None
        self._rungs: dict[str, Rung] = {}
        self._mended: dict[str, tuple[str, list[Change]]] = {}  # what was wrong, and what put it right
        self._said_by_build = ""

    @functools.cached_property
    def _catalogue(self) -> Catalogue:
        return self._login.catalogue()

    def climb(self) -> list[Rung]:
        reason = "not reached"
        try:
            for step in (
                self._account,
                self._modules,
                self._storage,
                self._build,
                self._gpu,
                self._ranks,
                self._signal,
            ):
                step()
        except _Stuck:
            pass
        except OutOfReach as failure:
            reason = str(failure)
        except Unanswered as failure:
            reason = failure.finding.message
        finally:
            self.trials.allocation.release()
        for name in (name for name in RUNGS if name not in self._rungs):
            self._tell(name, "cannot tell", reason)
            reason = "not reached"
        return [self._rungs[name] for name in RUNGS]

    def _clean(self, text: str) -> str:
        return secrets.removed_from(text, {**os.environ, **self.candidate.site.variables})

    def _tell(self, name: str, state: State, message: str, fix: str | None = None) -> None:
        if name in self._mended and state != "fails":
            wrong, changes = self._mended[name]
            state = "mended" if state == "works" else state
            message += f"\nat first: {wrong}" + "".join(f"\nchanged: {change.in_words}" for change in changes)
        self._rungs[name] = Rung(name, state, self._clean(message), fix and self._clean(fix))
        _log.info("%s", self._rungs[name])

    def _pass(
        self,
        name: str | Callable[[Failure], str],
        attempt: Attempt,
        alternatives: Alternatives,
        most: int,
        last_resorts: Callable[[], Iterable[Change]] = tuple,
    ) -> None:
        """Goes on with a candidate that passes. Where one trial serves two rungs, `name` tells which failed."""
        rung_of, start = (lambda _: name) if isinstance(name, str) else name, self.candidate

        def announced(candidate: Candidate) -> Failure | None:
            if candidate is not start and name != "account":  # That one tries dozens, each in a moment.
                _log.info("  trying: %s", "; ".join(one.in_words for one in candidate.changes[len(start.changes) :]))
            return attempt(candidate)

        search = Search(announced, alternatives, most)
        found = search.mend(start)
        for change in () if found else last_resorts():
            search.tried.append(change.in_words)
            if found := Search(announced, alternatives, 2).mend(start.changed(change)):
                break
        if found and search.first:
            self._mended[rung_of(search.first)] = search.first.message, list(found.changes[len(start.changes) :])
        if found:
            self.candidate = found
        elif search.furthest:
            self._give_up(rung_of(search.furthest), search.furthest, search.tried)

    def _give_up(self, name: str, failure: Failure, tried: list[str]) -> None:
        if name == "allreduce":
            self._tell("ranks", "cannot tell", "the ranks connected, but only in a trial whose allreduce failed")
        if not failure.fix:
            self.note = self._clean(wording.note(self._login, self._live, name, failure, tried))
        self._tell(name, "fails", failure.message, failure.fix or "send the note below to the cluster's help desk")
        raise _Stuck

    def _latest(self) -> Trial:
        assert self.trials.latest
        return self.trials.latest

    def _account(self) -> None:
        before = wording.cost(self.candidate)
        _log.info("%s\n", before)
        attempt = partial(admission.attempt, self._login, self._live)
        self._pass("account", attempt, partial(admission.alternatives, self._live), most=80)
        self._tell("account", "works", wording.admitted(self.candidate.plan))
        if (now := wording.cost(self.candidate)) != before:
            _log.info("  %s", now)

    def _modules(self) -> None:
        def alternatives(candidate: Candidate, failure: Failure) -> Iterable[Change]:
            return software.module_alternatives(self._catalogue, candidate, failure)

        self._pass("modules", partial(software.load_modules, self._login), alternatives, most=24)
        ready = software.look_at_storage(self._login, self.candidate).get("ready")
        if not ready and (changes := software.toolkit_for_nccl(self._catalogue, self.candidate)):
            wrong, earlier = self._mended.get(
                "modules", ("the site file names no CUDA module that exists on the cluster", [])
            )
            self.candidate, self._mended["modules"] = self.candidate.changed(*changes), (wrong, earlier + changes)
        self._tell("modules", "works", " ".join(self.candidate.plan.modules) or "no modules are needed")

    def _storage(self) -> None:
        attempt = partial(software.check_storage, self._login)
        self._pass("storage", attempt, lambda candidate, _: software.other_storage(self._login, candidate), most=8)
        self._tell_storage()

    def _tell_storage(self) -> None:
        self._tell("storage", "works", wording.storage(software.look_at_storage(self._login, self.candidate)))

    def _build(self) -> None:
        def attempt(candidate: Candidate) -> Failure | None:
            failure, self._said_by_build = software.build(self._login, self.trials.write(candidate.plan))
            return failure

        def alternatives(candidate: Candidate, failure: Failure) -> Iterable[Change]:
            return software.build_alternatives(self._login, self._catalogue, candidate, failure)

        self._pass("build", attempt, alternatives, most=4)
        recipe, engine = self.candidate.plan.recipe, self.candidate.plan.engine
        self._tell(
            "build", "works", f"TensorFlow {recipe.tensorflow} on Python {recipe.python}, for the {engine} engine"
        )

    def _gpu(self) -> None:
        def alternatives(candidate: Candidate, failure: Failure) -> Iterable[Change]:
            return on_nodes.gpu_alternatives(self.trials, self._catalogue, candidate, failure)

        def rung_of(failure: Failure) -> str:
            return "storage" if failure.sign == "storage" or (failure.sign == "job" and failure.fix) else "gpu"

        before = self._mended.get("storage")
        self._pass(rung_of, partial(on_nodes.try_gpus, self.trials), alternatives, most=6)
        if self._mended.get("storage") != before:
            self._tell_storage()
        self._tell("gpu", *wording.gpus(self._latest()))

    def _ranks(self) -> None:
        worked: dict[str, Trial] = {}

        def attempt(candidate: Candidate) -> Failure | None:
            failure = on_nodes.try_ranks(self.trials, candidate)
            if not failure:
                worked[repr(candidate.values)] = self._latest()
            return failure

        self._pass(
            lambda failure: "allreduce" if failure.height == on_nodes.JOINED else "ranks",
            attempt,
            partial(on_nodes.rank_alternatives, self.trials, self._live.mpi_plugins),
            most=12,
            last_resorts=lambda: on_nodes.last_resorts(self._catalogue, self.candidate),
        )
        trial = worked[repr(self.candidate.values)]
        self._tell("ranks", *wording.ranks(trial))
        why = re.search(r"through host memory, (since [^\n]*?)\. For NCCL", self._said_by_build)
        self._tell("allreduce", *wording.allreduce(trial, why[1] if why else None))

    def _signal(self) -> None:
        def alternatives(candidate: Candidate, _: Failure) -> Iterable[Change]:
            return on_nodes.warning_alternatives(self._live.mpi_plugins, candidate)

        self._pass("signal", partial(on_nodes.try_warning, self.trials), alternatives, most=1)
        sender = "Slurm's timer" if self._latest().by_timer else "scancel"
        self._tell("signal", "works", f"every rank received the time limit warning, sent by {sender}")
