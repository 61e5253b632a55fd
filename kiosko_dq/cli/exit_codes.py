"""The exit codes, and the message for a command that ends with an error. Code 1 means a crash."""

import os
import sys
from contextlib import suppress

from kiosko_dq.cli.terminal import print_error
from kiosko_dq.errors import ClusterError, KioskoError, PublishError, ReadError, StorageError
from kiosko_dq.files.atomic_write import find_write_error_message

SUCCESS = 0
USAGE_ERROR = 2
ROWS_QUARANTINED = 3
NOT_COMPLETED = 4


def report_error(error: BaseException) -> int | None:
    """Print the message for `error` and return the exit code.

    Returns None, and prints nothing, for a crash and for an ordinary `SystemExit`.
    """
    description = describe_error(error)
    if description is None:
        return None
    message, exit_code = description
    with suppress(OSError):
        print_error(message)
    _discard_unwritable_output()
    return exit_code


def describe_error(error: BaseException) -> tuple[str, int] | None:
    """Return the message and the exit code for an expected `error`, or None for any other."""
    write_error = find_write_error_message(error)
    if isinstance(error, KioskoError):
        is_disk_error = isinstance(error, StorageError) and isinstance(error.__cause__, OSError)
        if (
            write_error
            or is_disk_error
            or isinstance(error, ReadError | ClusterError | PublishError)
        ):
            return str(error), NOT_COMPLETED
        return str(error), USAGE_ERROR
    if write_error:
        return f"The output or a temporary file was not written: {write_error}.", NOT_COMPLETED
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}.", USAGE_ERROR
    return None


def _discard_unwritable_output() -> None:
    """Redirect a broken stream to the null device.

    Python would otherwise flush it again as it exits, and that failure would change the exit code.
    """
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
            # Typer's wrapper hides a closed pipe from the call above.
            stream.buffer.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
