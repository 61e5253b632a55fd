"""Finds a contract by name or path, and loads it with its tables as a `RuleSet`."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import polars as pl

from kiosko_dq.contract.column_matching import resolve_column_name
from kiosko_dq.contract.file_paths import list_file_paths, map_file_paths
from kiosko_dq.contract.form_values import with_prices
from kiosko_dq.contract.model import Contract, PriceList, Reference
from kiosko_dq.contract.serialization import MAX_CONTRACT_BYTES, parse_contract, parse_yaml
from kiosko_dq.errors import ContractError, ReadError, StorageError
from kiosko_dq.files.directories import SAMPLES_DIRECTORY, get_home_directory, may_exist
from kiosko_dq.files.input_files import InputFile, find_input_files, log_warning
from kiosko_dq.readers.decoding import TextDecoder
from kiosko_dq.ruleset.auxiliary_tables import PRICE_LIST_SCHEMA
from kiosko_dq.ruleset.history_counts import HISTORY_COUNTS_SCHEMA, HistoryCounts
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.storage.contract_tables import (
    STORED_PRICE_COLUMNS,
    is_stored_table,
    read_control_totals,
    read_origin,
    read_price_list,
    read_reference_table,
    read_stored_table,
)
from kiosko_dq.storage.contract_tables import TableInput as TableInput
from kiosko_dq.storage.contract_tables import read_history as read_history
from kiosko_dq.storage.file_changes import finish_interrupted_changes
from kiosko_dq.storage.source_names import read_former_names, resolve_source_name
from kiosko_dq.table.reading import AUTO_DETECT, Reading

DEFAULT_SOURCE = "kiosko"
CONTRACT_FILE_NAME = "contract.yaml"
ABSENT_TABLES_WARNING = (
    "This contract was downloaded without its source's tables, so the prices and references that "
    "need them are not assessed. `kiosko-dq contract pack` writes a whole source."
)

_CONFINEMENT_REASON = (
    "is not among the product's files, and a contract from the browser can read no others."
)
_parse_contract_cached = lru_cache(maxsize=64)(parse_contract)


@dataclass(frozen=True)
class ContractFile:
    """A contract's YAML text, and the directories in which its relative paths are resolved."""

    text: str
    directories: tuple[Path, ...]
    is_confined: bool = False
    """Whether the text came from a browser, and so may read no file outside `directories`."""
    follows_origins: bool = True
    """Whether a saved source's tables are read from their original files, where those exist."""
    contract: Contract = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "contract", _parse_contract_cached(self.text))

    @classmethod
    def find(cls, name_or_path: str | Path) -> ContractFile:
        """Read a YAML file, a source by its current or former name, or a source's directory."""
        path = Path(name_or_path)
        if not path.is_file():
            path = find_contract_path(str(name_or_path)) or path / CONTRACT_FILE_NAME
        return cls.from_path(path, str(name_or_path))

    @classmethod
    def from_path(cls, path: Path, requested_name: str = "") -> ContractFile:
        """Read the YAML at `path`. If there is none, the error names `requested_name`."""
        try:
            with path.open("rb") as stream:
                data = stream.read(MAX_CONTRACT_BYTES)
        except PermissionError as error:
            raise ContractError(f"{path} cannot be read: {error.strerror}.") from error
        except OSError as error:
            raise ContractError(
                f"There is no contract {requested_name or path}. "
                f"Give a YAML file, or one of: {', '.join(list_contract_paths())}."
            ) from error
        return cls(decode_text(data), (path.absolute().parent,))

    @classmethod
    def from_browser(cls, text: str) -> ContractFile:
        """Confine `text` to the directories of the sources and samples, its own source first."""
        name = _parse_contract_cached(text).name
        path_by_name = list_contract_paths()
        paths = [path_by_name[name]] if name in path_by_name else []
        paths += path_by_name.values()
        paths += sorted(SAMPLES_DIRECTORY.glob(f"*/{CONTRACT_FILE_NAME}"))
        return cls(text, tuple(path.parent for path in paths), is_confined=True)

    def with_text(self, text: str) -> ContractFile:
        """Return this file as edited in a browser. It becomes confined if it names a new file."""
        edited = replace(self, text=text)
        if set(list_file_paths(edited.contract)) <= set(list_file_paths(self.contract)):
            return edited
        confined = ContractFile.from_browser(text)
        directories = tuple(dict.fromkeys([*self.directories, *confined.directories]))
        return replace(confined, directories=directories)

    def get_modification_times(self) -> list[int]:
        """Return the modification time of each file that the contract names, as a cache key."""
        paths = [self._find_file(file_path) for file_path in list_file_paths(self.contract)]
        paths += [Path(origin.file) for origin in self._find_origins()]
        modification_times = []
        for path in filter(None, paths):
            with suppress(OSError):
                modification_times.append(path.stat().st_mtime_ns)
        return modification_times

    def list_absent_tables(self) -> list[str]:
        """Return the stored tables that a downloaded contract names and this home lacks."""
        return [path for path in list_file_paths(self.contract) if self._is_absent_table(path)]

    def has_changed_tables(self) -> bool:
        """Return whether a table's original file now differs from the source's stored copy."""
        if not self._find_origins():
            return False
        return self.load().digest != replace(self, follows_origins=False).load().digest

    def load(
        self,
        references: Mapping[str, TableInput] | None = None,
        history: Sequence[TableInput] = (),
        read_options: Reading = AUTO_DETECT,
        price_list_file: TableInput | None = None,
    ) -> RuleSet:
        """Read the contract's tables. A table that is given as an argument takes precedence."""
        if self.list_absent_tables():
            log_warning(ABSENT_TABLES_WARNING)
        rule_set = RuleSet(
            self._resolve_control_totals_path(),
            references=self._load_references(references or {}),
            history=self._load_history(history, read_options),
        )
        return self._add_price_list(rule_set, price_list_file)

    def load_control_totals(self, files: Sequence[TableInput] = ()) -> pl.DataFrame | None:
        """Return the `store`, `day` and `total` in `files`, or else in the contract's file.

        Control totals grow every day, so they are read on demand and never stored.
        """
        if not files and (control_totals := self._resolve_control_totals_path().till_totals):
            source_name = resolve_source_name(get_home_directory(), self.contract.name)
            path = get_source_directory(source_name) / control_totals.file
            if not may_exist(path):
                raise ContractError(f"till_totals.file: there is no file {path}.")
            files = find_input_files([path])
        tables = [read_control_totals(file, self.contract) for file in files]
        return pl.concat(tables).unique(["store", "day"], keep="last") if tables else None

    def _load_references(self, overrides: Mapping[str, TableInput]) -> dict[str, ReferenceTable]:
        references = {
            name: self._load_override(name, file)
            for written_name, file in overrides.items()
            if (name := resolve_column_name(self.contract, written_name))
        }
        for name, declaration in self.contract.references.items():
            if name not in references and not self._is_absent_table(declaration.file):
                references[name] = self._load_reference(name, declaration)
        # The contract's order is the order of the reasons of a row.
        names = dict.fromkeys([*self.contract.references, *references])
        return {name: references[name] for name in names if name in references}

    def _load_reference(self, name: str, declaration: Reference) -> ReferenceTable:
        column_names = (name, *self.contract.columns[name].aliases)
        path = self._locate_file(f"references.{name}.file", declaration.file)
        origin = self._find_origin(declaration)
        if origin and len(origin.also_match) == len(declaration.also_match):
            with _fall_back_to_stored_copy():
                if file := _open_origin(origin):
                    return replace(read_reference_table(file, column_names, origin), origin=origin)
        reference = read_reference_table(InputFile.from_path(path), column_names, declaration)
        return replace(reference, origin=origin or _to_origin(declaration, path))

    def _load_override(self, name: str, file: TableInput) -> ReferenceTable:
        """Read a reference table that is given in place of the contract's own."""
        declaration = self.contract.references.get(name, Reference(file=""))
        if is_stored_table(declaration.file):
            # The stored copy has generated column names, which another file does not have.
            also_match = {matched_name: matched_name for matched_name in declaration.also_match}
            declaration = Reference(file="", also_match=also_match)
        column_names = [name, *self.contract.columns[name].aliases]
        if declaration.column:
            column_names.insert(0, declaration.column)
        return read_reference_table(
            file, column_names, declaration.model_copy(update={"column": None})
        )

    def _load_history(self, files: Sequence[TableInput], read_options: Reading) -> HistoryCounts:
        prices = self.contract.prices
        parts = []
        if not files:
            files = find_input_files(
                self._locate_file("prices.history", file_path) for file_path in prices.history
            )
            if prices.baseline and not self._is_absent_table(prices.baseline):
                path = self._locate_file("prices.baseline", prices.baseline)
                counts = read_stored_table(
                    path, HISTORY_COUNTS_SCHEMA, contract_key="prices.baseline"
                )
                parts.append(HistoryCounts(counts))
        parts += [read_history(file, self.contract, read_options) for file in files]
        return HistoryCounts.concat(parts)

    def _add_price_list(self, rule_set: RuleSet, override: TableInput | None) -> RuleSet:
        def read_file(file: TableInput, declaration: PriceList | None) -> pl.DataFrame:
            contract = with_prices(self.contract, list=declaration)
            return read_price_list(file, contract, rule_set.products)

        declaration = self.contract.prices.list
        if override is not None:
            # The declared column names describe only the declared file.
            override_name = override.name if isinstance(override, InputFile) else None
            if declaration and declaration.file != override_name:
                declaration = None
            return replace(rule_set, price_list=read_file(override, declaration))
        if declaration is None or self._is_absent_table(declaration.file):
            return rule_set
        path = self._locate_file("prices.list.file", declaration.file)
        origin = self._find_origin(declaration)
        rule_set = replace(rule_set, price_list_origin=origin or _to_origin(declaration, path))
        with _fall_back_to_stored_copy():
            if origin and (file := _open_origin(origin)):
                return replace(rule_set, price_list=read_file(file, origin))
        if declaration.product == STORED_PRICE_COLUMNS["product"]:
            price_list = read_stored_table(path, PRICE_LIST_SCHEMA, contract_key="prices.list.file")
        else:
            price_list = read_file(InputFile.from_path(path), declaration)
        return replace(rule_set, price_list=price_list)

    def _find_origin[Table: (Reference, PriceList)](self, declaration: Table) -> Table | None:
        """Return the file behind a saved source's stored table. A run's tables never change."""
        if not self.follows_origins or not is_stored_table(declaration.file):
            return None
        path = self._find_file(declaration.file)
        if path is None or path.parents[2] != get_home_directory() / "sources":
            return None
        return read_origin(path, type(declaration))

    def _find_origins(self) -> list[Reference | PriceList]:
        origins: list[Reference | PriceList | None] = [
            self._find_origin(reference) for reference in self.contract.references.values()
        ]
        if price_list := self.contract.prices.list:
            origins.append(self._find_origin(price_list))
        return [origin for origin in origins if origin]

    def _is_absent_table(self, file_path: str) -> bool:
        """Return whether a download lacks `file_path`. In a home's own files, that is damage."""
        if not is_stored_table(file_path):
            return False
        return (self.is_confined or not self._is_in_home) and self._find_file(file_path) is None

    @property
    def _is_in_home(self) -> bool:
        """Whether this is the contract of a saved source or of a saved run."""
        home = get_home_directory()
        return self.directories[0].parent in (home / "sources", home / "rules", home / "runs")

    def _find_file(self, file_path: str) -> Path | None:
        """Return `file_path` in the first directory that has it, within the confinement."""
        if self.is_confined and _can_escape_directory(file_path):
            return None
        directories = list(self.directories)
        if is_stored_table(file_path) and not self._is_in_home:
            # A downloaded contract finds its tables again in the source that it came from.
            directories.append(get_source_directory(self.contract.name))
        for directory in directories:
            path = directory / file_path
            is_allowed = not self.is_confined or path.resolve().is_relative_to(directory.resolve())
            if is_allowed and may_exist(path):
                return path
        return None

    def _locate_file(self, contract_key: str, file_path: str) -> Path:
        """Return the location of `file_path`, or raise an error that names `contract_key`."""
        if path := self._find_file(file_path):
            return path
        if self.is_confined:
            raise ContractError(
                f"{contract_key}: {file_path} {_CONFINEMENT_REASON} Drop that file in the sidebar."
            )
        expected_path = self.directories[0] / file_path
        raise ContractError(f"{contract_key}: there is no file {expected_path}. Fix the path.")

    def _resolve_control_totals_path(self) -> Contract:
        """Return the contract with a control totals path that stays valid wherever it is stored.

        That is an absolute path, or one relative to the saved source's directory.
        """
        control_totals = self.contract.till_totals
        if control_totals is None:
            return self.contract
        file_path = control_totals.file
        if self.is_confined:
            if _can_escape_directory(file_path) and file_path not in _list_control_totals_paths():
                raise ContractError(
                    f"till_totals.file: {file_path} {_CONFINEMENT_REASON} Give only its name."
                )
            return self.contract
        if self._is_in_home:
            return self.contract
        absolute = control_totals.model_copy(update={"file": str(self.directories[0] / file_path)})
        return self.contract.model_copy(update={"till_totals": absolute})


def load_contract(name_or_path: str | Path = DEFAULT_SOURCE) -> Contract:
    """Return the contract of a source or a YAML file, with its file paths made absolute."""
    contract_file = ContractFile.find(name_or_path)
    directory = contract_file.directories[0]
    return map_file_paths(contract_file.contract, lambda file_path: str(directory / file_path))


def decode_text(data: bytes) -> str:
    """Decode a contract in any encoding that an editor may have used, with LF line ends."""
    try:
        text = b"".join(TextDecoder(io.BytesIO(data), None, len(data))).decode("utf-8-sig")
    except ReadError as error:
        raise ContractError("This is not a contract: it is not a text file.") from error
    return text.replace("\r\n", "\n")


def list_contract_paths() -> dict[str, Path]:
    """Return the contract path of each source and sample, by name.

    A saved source hides the sample that has its current name or a former one.
    """
    home = get_home_directory()
    finish_interrupted_changes(home)
    try:
        directories = sorted(SAMPLES_DIRECTORY.iterdir())
        if may_exist(home / "sources"):
            directories += sorted((home / "sources").iterdir())
    except OSError as error:
        raise StorageError(f"{error.filename} cannot be read: {error.strerror}.") from error
    paths = {
        directory.name: directory / CONTRACT_FILE_NAME
        for directory in directories
        if may_exist(directory / CONTRACT_FILE_NAME)
    }
    current_names = read_former_names(home)
    return {name: path for name, path in paths.items() if current_names.get(name) not in paths}


def find_contract_path(name: str) -> Path | None:
    """Return the contract path of the source or sample whose current or former name is `name`."""
    paths = list_contract_paths()
    return paths.get(name) or paths.get(resolve_source_name(get_home_directory(), name))


def get_source_directory(name: str) -> Path:
    """Return the directory in which the source `name` is, or would be, saved."""
    return get_home_directory() / "sources" / name


def list_sample_files() -> dict[Path, str]:
    """Return each sample sales file with its assumed arrival time, the default source's first."""
    index_paths = sorted(
        SAMPLES_DIRECTORY.glob("*/samples.yaml"),
        key=lambda path: path.parent.name != DEFAULT_SOURCE,
    )
    return {
        index_path.parent / file_name: arrival_time
        for index_path in index_paths
        for file_name, arrival_time in parse_yaml(index_path.read_text("utf-8")).items()
    }


def _to_origin[Table: (Reference, PriceList)](declaration: Table, path: Path) -> Table | None:
    """Return `declaration` with the absolute `path`, unless that is itself a stored copy."""
    if is_stored_table(declaration.file):
        return None
    return declaration.model_copy(update={"file": str(path.absolute())})


def _open_origin(origin: Reference | PriceList) -> InputFile | None:
    return InputFile.from_path(origin.file) if may_exist(Path(origin.file)) else None


@contextmanager
def _fall_back_to_stored_copy() -> Iterator[None]:
    """Warn and continue if a table's original file cannot be read, as while it is being written."""
    try:
        yield
    except (ContractError, ReadError) as error:
        log_warning(f"{error} The source's stored copy is used instead.")


def _list_control_totals_paths() -> set[str]:
    """Return the control totals paths that saved sources already name."""
    file_paths = set()
    for path in list_contract_paths().values():
        with suppress(ContractError):
            if control_totals := ContractFile.from_path(path).contract.till_totals:
                file_paths.add(control_totals.file)
    return file_paths


def _can_escape_directory(file_path: str) -> bool:
    """Test the text only, because on Windows resolving a UNC path already contacts its host."""
    return bool(Path(file_path).anchor) or ".." in Path(file_path).parts or "\0" in file_path
