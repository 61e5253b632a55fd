"""Saves a source named `shop` and checks its days, through the command line's own code."""

import json
from dataclasses import replace

from typer.testing import CliRunner

from kiosko_dq.cli.commands import cli
from kiosko_dq.contract.serialization import update_contract
from kiosko_dq.files.directories import get_home_directory
from kiosko_dq.services import source_management
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run_store import RunStore
from tests.sales import make_sales, write_csv


def invoke_command(*arguments, answer=""):
    return CliRunner().invoke(cli, list(map(str, arguments)), answer, catch_exceptions=False)


def invoke_json(*arguments):
    return json.loads(invoke_command(*arguments, "--json").stdout)


def save_source(rule_set, template=None, **options):
    source_management.save_source(RunStore(get_home_directory()), rule_set, template, **options)


def save_shop(name="shop", **changes):
    rule_set = ContractFile.find("kiosko").load()
    contract = update_contract(rule_set.contract, name=name, **changes)
    save_source(replace(rule_set, contract=contract))


def make_daily_sales(day, price="1.20", prefix=None):
    """Return three sales of P002 on that day of August."""
    time = f"2026-08-{day} 09:00:00"
    return make_sales(3, prefix or f"D{day}-", unit_price=price, order_ts=time)


def check_rows(directory, rows, source="shop", save=True):
    path = write_csv(directory / "day.csv", rows)
    options = ["--save"] if save else []
    return invoke_json("check", path, "--contract", source, "--as-of", "unknown", *options)
