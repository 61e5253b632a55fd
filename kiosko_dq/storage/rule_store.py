"""The `rules/` directory, which stores each rule set that any run was validated against."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kiosko_dq.errors import KioskoError
from kiosko_dq.files.directories import may_exist
from kiosko_dq.files.durability import flush_directory, flush_tree
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.checksums import (
    DamagedFileError,
    compute_checksum,
    verify_checksum,
)
from kiosko_dq.storage.contract_file import CONTRACT_FILE_NAME, ContractFile
from kiosko_dq.storage.records import FileChecksum
from kiosko_dq.storage.source_serialization import write_source

_CHECKSUMS_FILE_NAME = "checksums.json"
_Checksums = dict[str, FileChecksum]


def get_rules_name(rule_set: RuleSet) -> str:
    """Return the name of the directory that stores `rule_set`.

    The rule set's digest omits the tolerance and the control totals, but the stored contract has
    them, so they are part of the name.
    """
    contract = rule_set.contract
    name = f"{rule_set.digest}-{contract.prices.tolerance:g}"
    if contract.till_totals:
        name += "-" + hashlib.sha256(repr(contract.till_totals).encode()).hexdigest()[:8]
    return name


def load_stored_contract(directory: Path) -> ContractFile:
    """Return the contract in `directory`, or raise DamagedFileError."""
    checksums_path = directory / _CHECKSUMS_FILE_NAME
    # Earlier formats stored no checksums.
    if may_exist(checksums_path):
        try:
            checksums = TypeAdapter(_Checksums).validate_json(checksums_path.read_bytes())
        except (OSError, ValidationError) as error:
            raise DamagedFileError(checksums_path) from error
        for relative_path, checksum in checksums.items():
            verify_checksum(directory / relative_path, checksum)
    with _report_as_damage(directory / CONTRACT_FILE_NAME):
        return ContractFile.from_path(directory / CONTRACT_FILE_NAME)


def load_stored_rule_set(contract_file: ContractFile) -> RuleSet:
    """Return the rule set of a stored contract, or raise DamagedFileError."""
    with _report_as_damage(contract_file.directories[0]):
        return contract_file.load()


def store_rule_set(home: Path, scratch_directory: Path, rule_set: RuleSet) -> None:
    """Write `rule_set` durably under `home`, unless an intact copy is there already.

    The directory is named after its content, so it does no harm if the commit then fails. A
    damaged copy is replaced, which also repairs the earlier runs that use it.
    """
    directory = home / "rules" / get_rules_name(rule_set)
    with suppress(DamagedFileError):
        load_stored_contract(directory)
        return
    staged_directory = scratch_directory / uuid.uuid4().hex
    write_source(staged_directory, rule_set)
    checksums = {
        path.relative_to(staged_directory).as_posix(): compute_checksum(path)
        for path in staged_directory.rglob("*")
        if path.is_file()
    }
    checksums_json = TypeAdapter(_Checksums).dump_json(checksums)
    (staged_directory / _CHECKSUMS_FILE_NAME).write_bytes(checksums_json)
    flush_tree(staged_directory)
    directory.parent.mkdir(exist_ok=True)
    if may_exist(directory):
        directory.rename(scratch_directory / uuid.uuid4().hex)
    staged_directory.rename(directory)
    flush_directory(directory.parent)


@contextmanager
def _report_as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except KioskoError as error:
        raise DamagedFileError(path) from error
