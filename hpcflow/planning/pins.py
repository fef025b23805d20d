"""A project's own pin of TensorFlow: the releases that it admits."""

from collections.abc import Iterator

from hpcflow.compat import on_site, tables
from hpcflow.compat.numbers import Number
from hpcflow.findings import Finding, warning
from hpcflow.planning.request import Pin
from hpcflow.sites.schema import Site

_OLDEST_OF_UV = Number("3.8")  # that it can download


def admits(pin: Pin, release: Number) -> bool:
    """A release without its third number stands for its last patch."""
    from packaging.specifiers import SpecifierSet

    specifier = SpecifierSet(pin.versions)
    return specifier.contains(f"{release}.99" if len(release) == 2 else str(release)) or release in _exact(pin)


def _exact(pin: Pin) -> list[Number]:
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    specifier = SpecifierSet(pin.versions)
    named = [Version(one.version) for one in specifier if one.operator == "==" and "*" not in one.version]
    return [
        Number(f"{one.major}.{one.minor}.{one.micro}") for one in named if specifier.contains(one, prereleases=True)
    ]


def candidates(pin: Pin, site: Site) -> list[Number]:
    """The site's own come first, and otherwise the newest."""
    listed = sorted(map(Number, site.stacks), reverse=True)
    # Without a third number, a release would be taken for the one that the site lists.
    others = [one for one in reversed(tables.builds()) if all(own.minor != one for own in listed)]
    return [one for one in [*listed, *_exact(pin), *others] if admits(pin, one) and one.minor in tables.builds()]


def clash(pin: Pin | None, tensorflow: str, reason: str) -> Iterator[Finding]:
    if pin and not admits(pin, Number(tensorflow)):
        asked = f"{pin.place}: the requirements ask for tensorflow{pin.versions}"
        message = f"{asked}, but the job has TensorFlow {tensorflow} ({reason})"
        yield warning("requirements", message, "to get that version, leave out --tensorflow and your own environment")


def pythons_for(site: Site, tensorflow: str, usual: str) -> list[Number]:
    """Those that the job could have instead of the `usual` one, which comes first. A site's own stack has no other."""
    release = Number(tensorflow)
    build, offered = tables.builds().get(release.minor), on_site.python_modules(site)
    if not build or on_site.listed_release(site, release):
        return []
    able = [one for one in build.pythons if one in offered.values() or (None in offered and one >= _OLDEST_OF_UV)]
    return list(dict.fromkeys([Number(usual).minor, *sorted(able, reverse=True)]))
