"""The folders that lie at the top of a checkout, and inside the package once it is installed."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_TOP = PACKAGE if (PACKAGE / "jobscripts").is_dir() else PACKAGE.parent

JOBSCRIPTS = _TOP / "jobscripts"
SITE_CONFIGS = _TOP / "site_configs"
