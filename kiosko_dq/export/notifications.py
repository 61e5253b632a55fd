"""Sends alerts to chat or email through Apprise."""

import logging
from importlib import import_module

lazy import apprise

from kiosko_dq.errors import ContractError


def require_apprise() -> None:
    """Raise `ContractError` unless the `notify` extra is installed."""
    try:
        import_module("apprise")
    except ImportError as error:
        raise ContractError("--notify needs the notify extra: pip install '.[notify]'") from error


def send_notification(url: str, title: str, body: str) -> bool:
    """Send an alert to the Apprise `url`, and return whether it was delivered.

    `url` contains a secret, so logging is disabled and no exception is propagated.
    """
    logging.disable(logging.CRITICAL)
    try:
        client = apprise.Apprise()
        if not client.add(url):
            return False
        for service in client:
            # By default a long message is sent unsplit, and the service rejects it.
            if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
                service.overflow_mode = apprise.OverflowMode.SPLIT
        return bool(
            client.notify(body, title, apprise.NotifyType.WARNING, apprise.NotifyFormat.TEXT)
        )
    except Exception:  # The exception's message could quote `url`.
        return False
    finally:
        logging.disable(logging.NOTSET)
