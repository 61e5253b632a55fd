"""Helpers for the ODCS export and import tests."""

from pathlib import Path

import yaml
from hypothesis import HealthCheck, settings

from kiosko_dq.contract.odcs.exporter import to_odcs
from kiosko_dq.contract.serialization import parse_contract

KIOSKO = parse_contract((Path(__file__).parents[2] / "data/kiosko/contract.yaml").read_text())
SEEDED_SETTINGS = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)


def export_document(contract=KIOSKO):
    return yaml.safe_load(to_odcs(contract))


def get_property(document, name):
    return next(field for field in document["schema"][0]["properties"] if field["name"] == name)
