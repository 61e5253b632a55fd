"""The statuses of a sale that counts, which `sale_statuses.toml` lists by language."""

import re
from collections.abc import Iterable
from functools import cache
lazy import tomllib
lazy from importlib import resources

from kiosko_dq.table.text_folding import fold_text


def is_sale_status(status: str, declared_statuses: Iterable[str] = ()) -> bool:
    """Return whether `status` is a common status of a sale, or one of `declared_statuses`."""
    phrase = _to_phrase(status)
    return phrase in _load_sale_statuses() or phrase in map(_to_phrase, declared_statuses)


def _to_phrase(status: str) -> str:
    """Return `status` as the vocabulary writes it: `Ready to ship` gives `ready-to-ship`."""
    return re.sub(r"[\s_-]+", "-", fold_text(status).strip())


@cache
def _load_sale_statuses() -> frozenset[str]:
    path = resources.files("kiosko_dq.contract").joinpath("sale_statuses.toml")
    statuses_by_language = tomllib.loads(path.read_text("utf-8"))
    return frozenset(fold_text(" ".join(statuses_by_language.values())).split())
