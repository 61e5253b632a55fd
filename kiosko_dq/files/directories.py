"""The directories that the package uses, and the operating-system user who owns them."""

import getpass
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

lazy from platformdirs import user_data_path

from kiosko_dq.errors import StorageError

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_INSTALLED_DASHBOARD = _PACKAGE_DIRECTORY / "dashboard"

DASHBOARD_DIRECTORY = (
    _INSTALLED_DASHBOARD if _INSTALLED_DASHBOARD.is_dir() else _PACKAGE_DIRECTORY.parent
)
"""The directory of `app.py`: inside an installed package, or the root of a checkout."""
SAMPLES_DIRECTORY = DASHBOARD_DIRECTORY / "data"
TEMPORARY_PREFIX = "kiosko-dq-temporary-"
"""The prefix of the name of every temporary directory that the package creates."""

# No running process is expected to use a temporary directory for longer than a week.
_STALE_AFTER_SECONDS = 7 * 86_400


def get_home_directory() -> Path:
    """Return the directory of saved runs and sources, which may not exist yet."""
    if configured_path := os.environ.get("KIOSKO_DQ_HOME"):
        return Path(configured_path).expanduser().absolute()
    return user_data_path("kiosko-dq", appauthor=False)


def may_exist(path: Path) -> bool:
    """Return whether `path` exists, or permissions make it impossible to tell.

    `Path.exists` returns False in the second case, so the caller would skip the path silently.
    """
    try:
        path.stat()
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return True


def remove_stale_temporary_directories() -> None:
    """Delete the temporary directories, and the rows in them, that killed processes left."""
    for directory in Path(tempfile.gettempdir()).glob(f"{TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            if time.time() - directory.stat().st_mtime > _STALE_AFTER_SECONDS:
                shutil.rmtree(directory)


def require_temporary_directory() -> None:
    """Raise `StorageError` if `TMPDIR` is set and cannot be written.

    Python would silently fall back to another directory, and write the user's rows there.
    """
    if configured_path := os.environ.get("TMPDIR"):
        try:
            with tempfile.TemporaryFile(dir=configured_path, buffering=0) as probe:
                probe.write(b"test")
        except OSError as error:
            raise StorageError(
                f"The temporary directory {configured_path} cannot be written: {error.strerror}. "
                "Set TMPDIR to another."
            ) from error


def get_os_user() -> str | None:
    """Return the name of the operating-system user, or None if the process has none."""
    try:
        return getpass.getuser()
    except OSError, KeyError, ImportError:
        return None
