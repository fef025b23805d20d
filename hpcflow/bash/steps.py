"""What an engine, or the staging of data, adds to the building of an environment."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Steps:
    functions: list[str] = field(default_factory=list)  # that the lines below call
    checks: list[str] = field(default_factory=list)  # before anything is downloaded
    commands: list[str] = field(default_factory=list)  # once TensorFlow imports
    meanwhile: list[str] = field(default_factory=list)  # once the packages are installed
    last: list[str] = field(default_factory=list)  # once the environment is ready
