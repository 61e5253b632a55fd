"""Alerts when a command cannot run, so that an unattended job never fails in silence."""

from collections.abc import Sequence

lazy import typer

from kiosko_dq.cli.exit_codes import USAGE_ERROR, describe_error
lazy from kiosko_dq.cli.commands import cli
lazy from kiosko_dq.cli.presentation import send_alert


def send_failure_alert(arguments: Sequence[str], error: BaseException) -> None:
    """Alert about the `error` that ended the command in `arguments`, if it takes `--notify`.

    An exit code that reports a result is no failure: the command has sent its own alert.
    """
    message = _describe_failure(error)
    if message and (addresses := _find_alert_addresses(arguments)):
        body = "\n".join([message, *getattr(error, "__notes__", [])])
        send_alert(addresses, f"Kiosko DQ: {arguments[0]} failed", body)


def _describe_failure(error: BaseException) -> str | None:
    if description := describe_error(error):
        return description[0]
    if not isinstance(error, SystemExit):
        # The text of an unexpected exception could quote a cell or a secret.
        return f"It crashed with {type(error).__name__}. Its standard error has the traceback."
    if error.code == USAGE_ERROR:
        return "An option or an argument is invalid. Its standard error says which."
    return None


def _find_alert_addresses(arguments: Sequence[str]) -> Sequence[str]:
    """Return the value of `--notify` or its environment variable, even if other options are bad."""
    commands = typer.main.get_group(cli).commands
    if not arguments or arguments[0] not in commands:
        return ()
    name, *options = arguments
    context = commands[name].make_context(
        name, options, resilient_parsing=True, ignore_unknown_options=True
    )
    return context.params.get("notify") or ()
