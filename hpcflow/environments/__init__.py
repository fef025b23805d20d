"""What the workers run in, and which kind a job gets."""

from hpcflow.compat import numbers, on_site
from hpcflow.compat.numbers import Number
from hpcflow.environments.built import Built
from hpcflow.environments.conda import Conda
from hpcflow.environments.conda_file import CondaFile, FromCondaFile
from hpcflow.environments.containers import Container, container_for
from hpcflow.environments.environment import Environment
from hpcflow.environments.image import Image
from hpcflow.environments.venv import Venv
from hpcflow.findings import InputError
from hpcflow.options import Options
from hpcflow.sites.schema import Site


def of_fields(
    venv: str | None, conda: str | None, container: Container | None, file: CondaFile | None = None
) -> Environment:
    """As a Plan stores it."""
    if container:
        return Image(container)
    if file:
        return FromCondaFile(file)
    return Venv(venv) if venv else Conda(conda) if conda else Built()


def named(options: Options, site: Site, gpus: bool) -> Environment | None:
    """The one that the user names, if any."""
    if len(given := [f"--{name}" for name in ("venv", "conda", "image") if getattr(options, name)]) > 1:
        raise InputError("environment", f"both {given[0]} and {given[1]} were given", "leave out one")
    if options.image:
        return _image(options.image, site, gpus)
    return of_fields(options.venv, options.conda, None) if given else None


def choose(
    options: Options, site: Site, gpus: bool, file: CondaFile | None = None, usual: str | None = None
) -> Environment:
    """The user's, or else the site's image, if its stacks are images, or else one that hpcflow builds.

    `usual` is the TensorFlow of the image that suits this job better than the site's default.
    """
    if own := named(options, site, gpus):
        if file:
            message = f"{options.requirements} describes a whole environment, but you also named another environment"
            raise InputError("environment", message, "leave out either --requirements, or --venv, --conda and --image")
        return own
    if file:
        return FromCondaFile(file)
    images = {
        name: (None if gpus else stack.cpu_image) or stack.image for name, stack in site.stacks.items() if stack.image
    }
    if not images:
        return Built()
    typed = options.tensorflow or usual or site.defaults.tensorflow
    listed = on_site.listed_release(site, Number(typed) if typed.isdecimal() else numbers.parse("tensorflow", typed))
    if listed is None and len(images) == len(site.stacks):
        message = f"{site.title} has no image with TensorFlow {typed}. It has {', '.join(images)}"
        raise InputError("tensorflow", message, f"use --tensorflow {site.defaults.tensorflow}, or --image")
    return _image(images[listed], site, gpus) if listed in images else Built()


def _image(name: str, site: Site, gpus: bool) -> Image:
    listed = next(((release, one) for release, one in site.stacks.items() if name in (one.image, one.cpu_image)), None)
    return Image(container_for(name, site, gpus), listed)
