"""Data-quality checks for daily sales files."""

# Lazy, so that `kiosko-dq --help` loads no data library.
lazy from kiosko_dq.api.checking import Result, check
lazy from kiosko_dq.api.frames import (
    build_baseline,
    build_reference_prices,
    check_price_baseline,
    check_retransmission_consistency,
    validate_referential_integrity,
)
lazy from kiosko_dq.contract.model import Approval, Contract
lazy from kiosko_dq.contract.pandera_schema import contract_to_pandera_schema
lazy from kiosko_dq.errors import KioskoError
lazy from kiosko_dq.profiling.draft.contract_draft import draft_contract
lazy from kiosko_dq.services.profile_files import profile_data
lazy from kiosko_dq.storage.contract_file import load_contract
lazy from kiosko_dq.table.reading import Reading

__version__ = "0.3.0"
__all__ = [
    "Approval",
    "Contract",
    "KioskoError",
    "Reading",
    "Result",
    "build_baseline",
    "build_reference_prices",
    "check",
    "check_price_baseline",
    "check_retransmission_consistency",
    "contract_to_pandera_schema",
    "draft_contract",
    "load_contract",
    "profile_data",
    "validate_referential_integrity",
]
