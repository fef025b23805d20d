from cyclopts import App

from hpcflow.api import environments
from hpcflow.cli.options import EnvironmentFlags, PlaceFlags, RunName, given
from hpcflow.cli.switches import Json
from hpcflow.cli.tables import print_listing, size_in_words

command = App(name="env", group_parameters="Options")


@command.command
def create(*, flags: EnvironmentFlags = None) -> None:
    """Build and check an environment before you submit a job.

    A run with the same options then uses this environment. On a cluster, run this command on the login node.

    For example: `hpcflow env create --cluster pitzer-rhel9 --tensorflow 2.15`
    """
    print(environments.create_environment(**given(flags)))


@command.command(name="list")
def list_environments(*, flags: PlaceFlags = None, json: Json = False) -> None:
    """List the environments that hpcflow has built.

    The list shows the size of each environment, its main packages and the runs that used it.

    For example: `hpcflow env list`
    """
    rows = environments.environment_rows(given(flags))
    if not json:
        rows = [
            {"name": row["name"], "state": row["state"], "size": size_in_words(row["bytes"])}
            | {key: row[key][:3] + [f"{len(row[key]) - 3} more"] * (len(row[key]) > 3) for key in ("packages", "runs")}
            | {"folder": row["folder"]}
            for row in rows
        ]
    print_listing(rows, json, "No environment has been built.")


@command.command
def activate(run: RunName = None, /) -> None:
    """Print the bash commands that load the modules, variables and Python of a run.

    For example: `eval "$(hpcflow env activate myrun)"`
    """
    print(environments.activation_of(run), end="")


@command.command
def remove(name: str, /, *, flags: PlaceFlags = None) -> None:
    """Delete an environment that no job is using.

    If a later run needs the environment, hpcflow builds it again.

    For example: `hpcflow env remove tf2.15.1-py3.11-0123456789`

    Parameters
    ----------
    name
        The name of the environment, as `hpcflow env list` shows it.
    """
    print(f"Removed {environments.remove_environment(name, given(flags))}")
