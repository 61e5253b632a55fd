"""The command line. Its imports are lazy, so that `--help` answers at once."""

import gc
import sys

lazy from kiosko_dq.cli.commands import cli
lazy from kiosko_dq.cli.exit_codes import report_error
lazy from kiosko_dq.cli.failure_alert import send_failure_alert
lazy from kiosko_dq.cli.process_tuning import tune_process
lazy from kiosko_dq.cli.terminal import configure_stdout
lazy from kiosko_dq.files.directories import (
    remove_stale_temporary_directories,
    require_temporary_directory,
)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    if sys.argv[1:2] != ["app"]:
        tune_process()
    configure_stdout()
    try:
        if not {"--help", "--version"} & set(sys.argv):
            require_temporary_directory()
            remove_stale_temporary_directories()
        try:
            cli(prog_name="kiosko-dq")
        finally:
            sys.stdout.flush()
    # Typer and Rich answer a closed pipe by exiting with 1, which here means a bug.
    except (Exception, SystemExit) as error:
        exit_code = report_error(error)
        send_failure_alert(sys.argv[1:], error)
        if exit_code is None:
            raise
        sys.exit(exit_code)
    finally:
        # The process is about to end, and need not search its objects for cycles first.
        gc.freeze()
