"""Lists and rewrites the paths of the files that a contract names."""

import re
from collections.abc import Callable

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.serialization import validate_contract


def list_file_paths(contract: Contract) -> list[str]:
    """Return the path of every table and history file that `contract` names."""
    prices = contract.prices
    tables = [*contract.references.values(), prices.list, contract.till_totals]
    paths = [table.file for table in tables if table]
    paths.extend(prices.history)
    if prices.baseline:
        paths.append(prices.baseline)
    return paths


def map_file_paths(contract: Contract, transform_path: Callable[[str], str]) -> Contract:
    """Return a copy of `contract` with `transform_path` applied to each file path."""
    data = contract.model_dump()
    prices = data["prices"]
    for table in [*data["references"].values(), prices["list"], data["till_totals"]]:
        if table:
            table["file"] = transform_path(table["file"])
    prices["history"] = [transform_path(path) for path in prices["history"]]
    if prices["baseline"]:
        prices["baseline"] = transform_path(prices["baseline"])
    return validate_contract(data)


def get_base_name(path: str) -> str:
    """Return the last component of a POSIX or Windows `path`, or "file" if it has none."""
    base_name = re.split(r"[/\\:\0]", path.rstrip("/\\"))[-1]
    return base_name if base_name.strip(". ") else "file"
