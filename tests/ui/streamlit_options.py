"""Temporary changes to Streamlit's configuration."""

from contextlib import contextmanager

from streamlit import config


@contextmanager
def override_options(section="server", **options):
    previous_options = {name: config.get_option(f"{section}.{name}") for name in options}
    try:
        for name, value in options.items():
            config.set_option(f"{section}.{name}", value)
        yield
    finally:
        for name, value in previous_options.items():
            config.set_option(f"{section}.{name}", value)
