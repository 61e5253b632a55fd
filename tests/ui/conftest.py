import sys

import pytest
from streamlit.components.v2.component_manager import BidiComponentManager

from tests.ui.streamlit_options import override_options


@pytest.fixture(autouse=True)
def listen_on_localhost():
    """On localhost the pages need no sign-in."""
    with override_options(address="127.0.0.1", allowedHosts=["localhost"]):
        yield


@pytest.fixture(autouse=True)
def restore_main_module(monkeypatch):
    """AppTest leaves its script as `__main__`, which a later test's child process would run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.fixture(autouse=True)
def skip_component_discovery(monkeypatch):
    """The app has no components, and AppTest would search every installed package for them."""
    monkeypatch.setattr(
        BidiComponentManager, "discover_and_register_components", lambda *_, **__: 0
    )
