"""Streamlit's media store is shared by all users, so no page may put a file there."""

import re

from tests.sales import ROOT


def test_only_the_downloads_module_offers_files():
    paths = [ROOT / "app.py", *ROOT.glob("pages/*.py"), *ROOT.glob("kiosko_dq/**/*.py")]
    media_call = re.compile(r"\.(download_button|image|audio|video|pdf|pyplot)\(")
    callers = [path for path in paths if media_call.search(path.read_text("utf-8"))]
    assert callers == [ROOT / "kiosko_dq/ui/components/downloads.py"]
