"""Discovers this cluster, and writes it down as a commented site file."""

import getpass
import os
import re
import socket
from datetime import date
from typing import Any

import tomlkit
from tomlkit.items import Table

from hpcflow.discovery import hardware, software
from hpcflow.discovery.hardware import Draft
from hpcflow.findings import HpcflowError
from hpcflow.sites import modules
from hpcflow.sites.schema import Site
from hpcflow.slurm import commands, inventory
from hpcflow.text_files import validate

_HEADING = "Written by `hpcflow sites discover`. Read what is marked unknown or unverified, and correct what you can."
_LONGEST_LIST = 3


def live_inventory() -> inventory.Inventory:
    if not commands.available():
        raise HpcflowError("slurm", "there is no Slurm cluster on this machine", "run this on the cluster's login node")
    return inventory.take()


def discover(probe: bool, account: str | None) -> str:
    live = live_inventory()
    if not hardware.open_partitions(live):
        raise HpcflowError("slurm", "Slurm shows you no partition with nodes", "see: sinfo")
    name = re.sub(r"[^\w.+-]+", "-", live.settings.get("ClusterName", ""), flags=re.ASCII).strip("-.+") or "cluster"
    host = socket.gethostname()
    draft = Draft({"format": 1, "name": name, "title": name, "as_of": str(date.today())})
    draft.values["sources"] = [f"Slurm {live.settings.get('SLURM_VERSION')} and the modules, as seen on {host}"]
    draft.values["hostnames"] = [re.sub(r"\d+(?=\.|$)", "*", host, count=1)]
    draft.say("unknown: login_host, rates, and limits that a job's QOS or the site's submit filter adds")
    _accounts(live, account, draft)
    hardware.describe(live, draft)
    if probe:
        hardware.probe(live, draft, draft.values["defaults"].get("account"))
    software.describe(modules.catalogue(), live.mpi_plugins, live.settings.get("MpiDefault", ""), draft)
    _storage(draft)
    validate(Site, draft.values, "what was discovered")
    document = tomlkit.document()
    document.add(tomlkit.comment(_HEADING))
    _fill(document, draft.values, (), draft)
    return document.as_string()


def _accounts(live: inventory.Inventory, given: str | None, draft: Draft) -> None:
    accounts = [name for name in live.accounts or [] if hardware.is_name(name)]
    enforced = "associations" in live.settings.get("AccountingStorageEnforce", "")
    draft.values["account"] = {"required": enforced and not live.default_account} | (
        {"example": accounts[0]} if accounts else {}
    )
    chosen = given or live.default_account or (accounts[0] if len(accounts) == 1 else None)
    draft.values["defaults"] = {"account": chosen} if hardware.is_name(chosen) else {}
    said = (
        f"{getpass.getuser()}'s accounts: {', '.join(accounts)}"
        if accounts
        else "unknown: Slurm lists no account of yours"
    )
    draft.say(said, "account")


def _storage(draft: Draft) -> None:
    wanted = {"project": ("PROJECT", "WORK"), "scratch": ("SCRATCH", "PSCRATCH")}
    found = {key: [name for name in names if os.path.isdir(os.environ.get(name, ""))] for key, names in wanted.items()}
    draft.values["storage"] = {key: f"${names[0]}" for key, names in found.items() if names}
    if draft.values["storage"]:
        draft.say("unverified: check that the compute nodes share these folders", "storage")
    else:
        draft.say(
            "unknown: project and scratch. Without them, environments of several GB go into your home folder.",
            "storage",
        )


def _fill(table: "tomlkit.TOMLDocument | Table", values: dict[str, Any], key: tuple[str, ...], draft: Draft) -> None:
    def comments(*path: str) -> list[str]:
        return [" ".join(comment.split()) for comment in draft.comments.get(path, [])]

    for comment in comments(*key):
        table.add(tomlkit.comment(comment))
    for name, value in sorted(values.items(), key=lambda item: isinstance(item[1], dict)):
        if isinstance(value, dict):
            inner = tomlkit.table()
            _fill(inner, value, (*key, name), draft)
            table.add(name, inner)
        else:
            many = isinstance(value, list | tuple) and len(value) > _LONGEST_LIST
            item = tomlkit.item(list(value)).multiline(True) if many else tomlkit.item(value)
            for comment in comments(*key, name):
                item.comment(comment)
            table.add(name, item)
