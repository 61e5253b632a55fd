"""Replaces days in a Delta table, one Delta commit at a time.

The table is partitioned by `dq_day`. Its name and description say which source it belongs to. Each
commit records a digest of every day's content, so the next writer can tell which days differ
without reading any rows.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

import polars as pl
import pyarrow as pa
lazy from deltalake import CommitProperties, DeltaTable, write_deltalake
lazy from deltalake.exceptions import CommitFailedError
lazy from deltalake.fs import DeltaStorageHandler
lazy from pyarrow.fs import FileSelector

from kiosko_dq.errors import ContractError, KioskoError, PublishError
from kiosko_dq.table.dq_columns import DAY

DayDigests = Mapping[date | None, str]
"""A digest of the rows of each day. The key None stands for the rows that have no day."""

_DESCRIPTION = "Accepted rows, published by Kiosko DQ"
_DIGESTS_KEY = "kiosko_dq_days"
_MAINTENANCE_OPERATIONS = ("OPTIMIZE", "VACUUM START", "VACUUM END", "SET TBLPROPERTIES")
# A first publish that was killed leaves data files, and perhaps an empty log.
_OWN_ENTRY_PREFIXES = (f"{DAY}=", "_delta_log")
# deltalake 1.8 panics on a location that has one of these.
_UNSUPPORTED_CHARACTERS = "[]^|"
_COLOR_CODE = re.compile(r"\x1b\[\d+m")
_CLOUD_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE)_\w*(KEY|SECRET|TOKEN|PASSWORD)\w*", re.IGNORECASE)


class ConcurrentWriteError(PublishError):
    """Another writer committed to the table after it was opened."""


@dataclass(frozen=True)
class DeltaTarget:
    """A location for a Delta table, and the version of the table that was there when opened."""

    location: str
    _table: DeltaTable | None = None
    source_name: str | None = None
    schema: pl.Schema | None = None
    day_digests: DayDigests | None = None
    """None if there is no table, or if another program has changed its rows since."""

    @classmethod
    def open(cls, location: str) -> DeltaTarget:
        """Open a path or URI. Raises ContractError if it holds anything but a published table."""
        _require_deltalake()
        _validate_location(location)
        with _translate_errors(location):
            if not _has_table(location):
                return cls(location)
            table = DeltaTable(location)
            metadata = table.metadata()
            if metadata.description != _DESCRIPTION:
                raise ContractError(
                    f"{location} is a Delta table that Kiosko DQ did not publish. "
                    "It was left unchanged. Choose another TARGET."
                )
            schema = pl.DataFrame(pa.schema(table.schema().to_arrow()).empty_table()).schema
            return cls(location, table, metadata.name, schema, _read_day_digests(table))

    @property
    def version(self) -> int | None:
        """The table's latest version that this object has read or written."""
        return self._table.version() if self._table else None

    def list_days(self) -> set[date | None]:
        """Return the days that have rows in the table."""
        partitions = self._table.partitions() if self._table else []
        return {_parse_day(partition[DAY]) for partition in partitions}

    def replace_days(
        self,
        blocks: Iterable[pl.DataFrame],
        *,
        schema: pl.Schema,
        days: Collection[date | None] | None,
        day_digests: DayDigests,
        source_name: str,
    ) -> int:
        """Replace the rows of `days` with `blocks`, and return the new version.

        `schema` may add columns to the table's. If `days` is None, all rows and the schema are
        replaced. `day_digests` describes the whole table after the commit.
        """
        arrow_schema = pl.DataFrame(schema=schema).to_arrow().schema
        input_errors: list[Exception] = []

        def iter_batches() -> Iterator[pa.RecordBatch]:
            try:
                for rows in blocks:
                    yield from rows.to_arrow().to_batches()
            except Exception as error:
                # deltalake would report it only as the text of a traceback.
                input_errors.append(error)
                raise

        digests = {str(day or ""): digest for day, digest in day_digests.items()}
        # A retry by deltalake would commit digests that ignore the other writer's commit.
        commit_properties = CommitProperties(
            custom_metadata={_DIGESTS_KEY: json.dumps(digests)}, max_commit_retries=0
        )
        options: dict[str, object] = {"mode": "error"}
        if self._table and days is None:
            options = {"mode": "overwrite", "schema_mode": "overwrite"}
        elif self._table and days is not None:
            predicate = _format_day_predicate(days)
            options = {"mode": "overwrite", "schema_mode": "merge", "predicate": predicate}
        try:
            with _translate_errors(self.location):
                write_deltalake(  # type: ignore[call-overload]
                    self._table or self.location,
                    pa.RecordBatchReader.from_batches(arrow_schema, iter_batches()),
                    partition_by=DAY,
                    name=source_name,
                    description=_DESCRIPTION,
                    commit_properties=commit_properties,
                    **options,
                )
        except PublishError as error:
            if input_errors:
                raise input_errors[0] from None
            if not self._table and DeltaTarget.open(self.location).version is not None:
                raise ConcurrentWriteError(str(error)) from None
            raise
        return self.version or 0


def _require_deltalake() -> None:
    try:
        import_module("deltalake")
    except ImportError as error:
        raise ContractError("publish needs the publish extra: pip install '.[publish]'") from error


def _validate_location(location: str) -> None:
    """Raise ContractError for an unusable location. One with a credential is not repeated."""
    if not location.strip():
        raise ContractError("TARGET is empty. Give a directory or an object-store URI.")
    is_uri = "://" in location
    # In an Azure URI, the part before the @ is a container's name, and has no colon.
    if is_uri and re.search(r"://[^/]*:.*@|\?", location):
        raise ContractError(
            "TARGET must not hold a password or a query string. Put credentials in environment "
            "variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    full_location = location if is_uri else str(Path(location).resolve())
    if set(full_location) & set(_UNSUPPORTED_CHARACTERS):
        raise ContractError(
            f"A Delta table cannot be at {full_location}, which has one of the characters "
            f"{_UNSUPPORTED_CHARACTERS}. Choose another TARGET."
        )


def _has_table(location: str) -> bool:
    """Return whether `location` has a Delta table. Raises ContractError if it has other files."""
    uri = urlsplit(location)
    if "://" in location and uri.scheme != "file":
        entries = DeltaStorageHandler(location).get_file_info_selector(
            FileSelector("", allow_not_found=True)
        )
        names = [entry.base_name for entry in entries]
    else:
        path = Path.from_uri(location) if uri.scheme == "file" else Path(location)
        if path.is_file():
            raise ContractError(f"TARGET must be a directory, and {location} is a file.")
        names = os.listdir(path) if path.exists() else []
    if names and DeltaTable.is_deltatable(location):
        return True
    if other_names := [name for name in names if not name.startswith((".", *_OWN_ENTRY_PREFIXES))]:
        raise ContractError(
            f"{location} is not a Delta table, and holds other files, such as {min(other_names)}. "
            "It was left unchanged. Choose an empty TARGET."
        )
    return False


def _read_day_digests(table: DeltaTable) -> DayDigests | None:
    """Return the digests in the last commit that could have changed rows, if it has any."""
    # Usually that is the last commit of all, so the whole log is read only after maintenance.
    for limit in (1, None):
        for commit in table.history(limit):
            if commit["version"] > table.version():
                raise ConcurrentWriteError("Another program is writing to the table.")
            if commit.get("operation") in _MAINTENANCE_OPERATIONS:
                continue
            if _DIGESTS_KEY not in commit:
                return None
            digests = json.loads(commit[_DIGESTS_KEY])
            return {_parse_day(day): digest for day, digest in digests.items()}
    return None


def _parse_day(text: str | None) -> date | None:
    return date.fromisoformat(text) if text else None


def _format_day_predicate(days: Collection[date | None]) -> str:
    """Return an SQL predicate that selects `days`."""
    clauses = []
    if dates := sorted(day for day in days if day):
        clauses.append(f"{DAY} IN ({', '.join(f"'{day}'" for day in dates)})")
    if None in days:
        clauses.append(f"{DAY} IS NULL")
    return " OR ".join(clauses) or "false"


@contextmanager
def _translate_errors(location: str) -> Iterator[None]:
    """Raise a library error as a PublishError, whose message has no credentials."""
    try:
        yield
    except KioskoError:
        raise
    # deltalake raises some errors as a plain Exception.
    except Exception as error:
        message = f"{location} was not published: {_redact_credentials(str(error))}"
        if isinstance(error, CommitFailedError):
            raise ConcurrentWriteError(message) from None
        raise PublishError(message) from None


def _redact_credentials(text: str) -> str:
    """Return `text` on one line, without what an object store may echo of a request's secrets."""
    for name, value in os.environ.items():
        if value and _CLOUD_VARIABLE.fullmatch(name):
            text = text.replace(value, "***")
    # A response's XML can repeat a key from a credentials file, and a URL can hold a signature.
    text = re.sub(r"(?s)<\?xml.*?<Code>(\w+)</Code>.*", r"\1", text)
    text = re.sub(r"(?<=://)[^/\s]*@|(?<=\w)\?\S+", "", text)
    return " ".join(_COLOR_CODE.sub("", text).split())
