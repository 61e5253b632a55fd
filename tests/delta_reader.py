"""Reads a Delta table by replaying its JSON log, without the library that wrote it."""

import json
from urllib.parse import unquote

import duckdb
import polars as pl


def read_delta_table(directory, version=None):
    """Return the rows of the table in `directory`, at `version` or else at the latest."""
    log_paths = sorted((directory / "_delta_log").glob("*.json"))
    files = set()
    for log_path in log_paths if version is None else log_paths[: version + 1]:
        for action in map(json.loads, log_path.read_text("utf-8").splitlines()):
            if "add" in action:
                files.add(action["add"]["path"])
            elif "remove" in action:
                files.remove(action["remove"]["path"])
    if not files:
        return pl.DataFrame()
    query = """
        SET TimeZone = 'UTC';
        FROM read_parquet($paths, union_by_name = true, hive_types = {dq_day: DATE})
    """
    with duckdb.connect() as database:
        paths = [str(directory / unquote(path)) for path in files]
        return database.sql(query, params={"paths": paths}).pl()
