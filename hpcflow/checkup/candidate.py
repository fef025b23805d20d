"""The given site with some changes, and the site file that holds them."""

import functools
import os
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import tomlkit

from hpcflow import places
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Request
from hpcflow.planning.resolve import resolve
from hpcflow.planning.resources import Offer, Shape, fit, offers_of
from hpcflow.sites.loader import load_site, site_file, site_files
from hpcflow.sites.schema import Site, Stack
from hpcflow.slurm.times import format_time

JOB_TIME = timedelta(minutes=20)


@dataclass(frozen=True)
class Change:
    """An alternative to try. Two of one `kind` exclude each other."""

    kind: str
    in_words: str
    values: dict[str, Any]  # as in a site file that extends another


@dataclass(frozen=True)
class Candidate:
    cluster: str
    account: str | None  # as the user gave it, like the partition
    partition: str | None
    changes: tuple[Change, ...] = ()

    def changed(self, *changes: Change) -> "Candidate":
        return replace(self, changes=(*self.changes, *changes))

    @property
    def values(self) -> dict[str, Any]:
        return functools.reduce(_combined, (change.values for change in self.changes), {})

    @functools.cached_property
    def site(self) -> Site:
        return load_site(self.cluster, self.values)

    @functools.cached_property
    def whole(self) -> Request:
        """What `--nodes 2` asks for, or one node where a job can have no more."""
        named = self.partition or self.site.defaults.partition
        offers = [o for o in offers_of(self.site) if (o.name == named if named else o.partition.automatic)]
        most = max((o.max_nodes for o in [o for o in offers if o.gpus] or offers), default=2)
        given: dict[str, Any] = {"cluster": self.cluster, "account": self.account, "partition": self.partition}
        return Request(workload="probe", nodes=min(2, most), max_requeues=0, **given)

    @functools.cached_property
    def fitted(self) -> tuple[Shape, Offer]:
        return fit(self.whole, self.site, places.scheduler_named("slurm"))

    @functools.cached_property
    def plan(self) -> Plan:
        """The trials' own, which is smaller: two ranks on a node show whether each takes its own GPU."""
        shape, offer = self.fitted
        gpus = max(min(2, shape.gpus_per_node), offer.partition.min_gpus)
        time = min(JOB_TIME, offer.partition.max_time or JOB_TIME)
        return self.planned(self.whole.model_copy(update={"gpus_per_node": gpus, "time": format_time(time)}))

    def planned(self, request: Request) -> Plan:
        return resolve(request, self.site, places.scheduler_named("slurm"))

    @property
    def stack(self) -> Stack:
        return self.site.stacks[self.site.defaults.tensorflow]

    def in_stack(self, **values: Any) -> dict[str, Any]:
        """A change to the default stack. None removes a key."""
        wanted = {key: value for key, value in values.items() if value is not None or getattr(self.stack, key)}
        return {"stacks": {self.site.defaults.tensorflow: {k: False if v is None else v for k, v in wanted.items()}}}

    def as_file(self, path: Path) -> str:
        document = tomlkit.document()
        document.add(tomlkit.comment(f"Written by `hpcflow doctor` on {date.today()}. What it changed:"))
        for change in self.changes:
            document.add(tomlkit.comment(f"- {' '.join(change.in_words.split())}"))
        base = self.cluster
        if base.lower() not in site_files():
            base = os.path.abspath(site_file(base))
            base = f"./{Path(base).name}" if Path(base).parent == path.absolute().parent else base
        document.update({"extends": base, **self.values})
        return document.as_string()


def _combined(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    both = [key for key in later if isinstance(later[key], dict) and isinstance(earlier.get(key), dict)]
    return earlier | later | {key: _combined(earlier[key], later[key]) for key in both if key != "gpu_request"}
