"""An unsaved edit of a contract, made in the form or in the YAML."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property

from kiosko_dq.contract import form_values
from kiosko_dq.contract.column_matching import find_column_name
from kiosko_dq.contract.form_state import FormChange, FormState
from kiosko_dq.contract.form_values import FormValues
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.odcs.importer import from_odcs
from kiosko_dq.contract.serialization import (
    MAX_CONTRACT_BYTES,
    parse_yaml,
    to_yaml,
    update_contract,
)
from kiosko_dq.errors import ContractError
from kiosko_dq.files.directories import get_home_directory
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.services.source_management import fold_name, require_portable_name
from kiosko_dq.services.source_transfer import with_omission_note
from kiosko_dq.storage.contract_file import (
    ABSENT_TABLES_WARNING,
    ContractFile,
    decode_text,
    find_contract_path,
    list_contract_paths,
)
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.storage.source_names import resolve_source_name
from kiosko_dq.table.formatting import format_count


@dataclass(frozen=True)
class ContractEdit:
    """The state of one edit. Each method returns a new state, and none writes to the home."""

    contract_file: ContractFile
    """The latest valid version."""
    origin: ContractFile | None = None
    """The saved version when the edit began. A draft has none."""
    pending_input: FormState | str | None = None
    """The form's state or the YAML as last entered, if it is invalid or incomplete."""
    yaml_error: str | None = None
    """Why the pending YAML is invalid."""
    drafted_from: tuple[InputFile, ...] = ()
    uses_draft_files_as_history: bool = True
    unenforced: tuple[str, ...] = ()
    """A note on each rule of an imported ODCS document that the contract cannot express."""

    @classmethod
    def from_file(cls, file: InputFile) -> ContractEdit:
        """Open an uploaded YAML or ODCS file as an edit of the source that has its name."""
        with file.open() as stream:
            text = decode_text(stream.read(MAX_CONTRACT_BYTES))
        unenforced: list[str] = []
        data = parse_yaml(text)
        if isinstance(data, dict) and "apiVersion" in data:
            contract, unenforced = from_odcs(text)
            text = to_yaml(contract)
        contract_file = ContractFile.from_browser(with_omission_note(text, None))
        if origin := find_saved_contract(contract_file.contract.name):
            contract_file = rename_contract(contract_file, origin.contract.name)
        return cls(contract_file, origin, unenforced=tuple(unenforced))

    @property
    def contract(self) -> Contract:
        """The latest valid contract."""
        return self.contract_file.contract

    @property
    def name(self) -> str:
        return self.contract.name

    @cached_property
    def form_state(self) -> FormState:
        if isinstance(self.pending_input, FormState):
            return self.pending_input
        values = form_values.to_form_values(self.contract)
        return FormState(values, values)

    @property
    def values(self) -> FormValues:
        """The values that the form shows."""
        return self.form_state.values

    @property
    def error(self) -> str | None:
        """Why some of the pending input is invalid."""
        return self.yaml_error or next(iter(self.form_state.errors.values()), None)

    @property
    def text(self) -> str:
        """The text that the YAML editor shows."""
        if isinstance(self.pending_input, str):
            return self.pending_input
        return self.contract_file.text

    @property
    def history(self) -> tuple[InputFile, ...]:
        """The history files of a draft."""
        return self.drafted_from if self.uses_draft_files_as_history else ()

    @property
    def is_new(self) -> bool:
        """Whether saving the edit creates a source."""
        return not self.origin or self.origin.contract.name != self.name

    @property
    def has_changes(self) -> bool:
        if not self.origin or self.pending_input:
            return True
        return self.contract_file.text != self.origin.text

    def apply_yaml(self, text: str, unsaved_names: Collection[str] = ()) -> ContractEdit:
        """Apply the YAML `text`. If it is invalid, it stays pending so that it can be corrected.

        The contract cannot take one of the `unsaved_names`, which other edits have.
        """
        try:
            contract_file = self.contract_file.with_text(text)
            self._validate_name(contract_file.contract.name, unsaved_names)
        except ContractError as error:
            return replace(self, pending_input=text, yaml_error=str(error))
        return replace(self, contract_file=contract_file, pending_input=None, yaml_error=None)

    def apply_form_change(
        self, change: FormChange, unsaved_names: Collection[str] = ()
    ) -> ContractEdit:
        """Apply `change` to the form. An invalid field stays pending, and the others apply."""

        def validate_values(values: FormValues) -> None:
            self._validate_name(form_values.from_form_values(values).name, unsaved_names)

        return self._with_form_state(self.form_state.apply(change, validate_values))

    def revert_error(self) -> ContractEdit:
        """Undo the invalid changes, and keep the valid ones that were made beside them."""
        if not isinstance(self.pending_input, str):
            return self._with_form_state(self.form_state.revert_errors())
        edit = replace(self, pending_input=None, yaml_error=None)
        lines = self.contract_file.text.splitlines(keepends=True)
        pending_lines = self.pending_input.splitlines(keepends=True)
        # From the end, so that an applied change does not move the lines of the next one.
        for line_range, new_lines in reversed(_list_line_changes(lines, pending_lines)):
            candidate_lines = list(lines)
            candidate_lines[line_range] = new_lines
            candidate = edit.apply_yaml("".join(candidate_lines))
            if not candidate.yaml_error:
                edit = candidate
                lines = candidate_lines
        return edit

    def find_concurrent_save(self) -> ContractFile | None:
        """Return the saved contract, if someone has saved or renamed it since the edit began."""
        if self.origin is None or self.is_new:
            return None
        saved = find_saved_contract(self.name)
        return saved if saved and saved.text != self.origin.text else None

    def prepare_save(self) -> ContractEdit:
        """Return the edit merged with any concurrent save. Raise if it is invalid or incomplete."""
        if self.error:
            raise ContractError("Nothing was saved, because of the error. Correct it, or undo it.")
        if incomplete_parts := form_values.list_incomplete_parts(self.values):
            raise ContractError(
                f"Nothing was saved. Finish or remove {', '.join(incomplete_parts)}."
            )
        if self.is_new:
            require_unused_name(self.name)
        remote = self.find_concurrent_save()
        if self.origin is None or remote is None:
            return self
        merged_values = form_values.merge_values(
            base=form_values.to_form_values(self.origin.contract),
            local=form_values.to_form_values(self.contract),
            remote=form_values.to_form_values(remote.contract),
        )
        try:
            merged_contract = form_values.from_form_values(merged_values)
        except ContractError as error:
            raise ContractError(
                f"Your changes conflict with those that were saved meanwhile. {error}"
            ) from error
        merged_file = remote.with_text(to_yaml(merged_contract, self.contract_file.text))
        directories = (*merged_file.directories, *self.contract_file.directories)
        merged_file = replace(merged_file, directories=directories)
        return replace(self, contract_file=merged_file, origin=remote)

    def _serialize(self, contract: Contract) -> str:
        """Return the YAML of `contract`. Reverting every change restores the original text."""
        if self.origin and contract == self.origin.contract and contract != self.contract:
            return self.origin.text
        return to_yaml(contract, self.contract_file.text)

    def _with_form_state(self, form_state: FormState) -> ContractEdit:
        text = self._serialize(form_values.from_form_values(form_state.valid_values))
        edit = replace(self, contract_file=self.contract_file.with_text(text), pending_input=None)
        is_complete = form_state.values == edit.values
        return edit if is_complete else replace(edit, pending_input=form_state)

    def _validate_name(self, name: str, unsaved_names: Collection[str]) -> None:
        is_original_name = self.origin is not None and name == self.origin.contract.name
        if name != self.name and not is_original_name:
            require_unused_name(name, unsaved_names)


def find_saved_contract(name: str) -> ContractFile | None:
    """Return the contract of the source whose current or former name is `name`."""
    path = find_contract_path(name)
    return ContractFile.from_path(path) if path else None


def rename_contract(contract_file: ContractFile, name: str) -> ContractFile:
    """Return `contract_file` with its `name` key set to `name`."""
    if contract_file.contract.name == name:
        return contract_file
    contract = update_contract(contract_file.contract, name=name)
    return contract_file.with_text(to_yaml(contract, contract_file.text))


def require_unused_name(name: str, unsaved_names: Iterable[str] = ()) -> None:
    """Raise if a source or an unsaved edit has `name`. A deleted source's name can be reused."""
    used_names = set(map(fold_name, (*list_contract_paths(), *unsaved_names)))
    current_name = resolve_source_name(get_home_directory(), name)
    if fold_name(name) in used_names or fold_name(current_name) in used_names:
        raise ContractError(f"The name {name} belongs to another source. Choose a new one.")
    require_portable_name(name)


def iter_save_warnings(
    snapshot: Snapshot, edit: ContractEdit, has_new_history: bool
) -> Iterator[str]:
    """Describe each side effect of saving `edit` that a user may not expect."""
    if edit.contract_file.list_absent_tables():
        yield ABSENT_TABLES_WARNING
    after = edit.contract
    before = edit.origin.contract if edit.origin else None
    if not _can_assess_prices(after):
        if not before or _can_assess_prices(before):
            yield "No price is assessed: that needs a product column, and a price or a total."
    elif before and not has_new_history:
        yield from _iter_history_warnings(before, after)
    if not after.roles.time and (not before or before.roles.time):
        yield "Neither lateness nor days are assessed: that needs a time column."
    run_count = snapshot.catalog.get_active_runs(edit.name).height
    if not run_count:
        return
    if edit.is_new:
        yield f"It takes over what is saved under this name: {format_count(run_count, 'run')}."
    elif before and (
        removed := [name for name in before.columns if not find_column_name(after, name)]
    ):
        yield (
            f"Saved runs and decisions keep the column {', '.join(removed)}. An order that is sent "
            "again may not be recognised across the change."
        )


def _list_line_changes(lines: list[str], new_lines: list[str]) -> list[tuple[slice, list[str]]]:
    """Return the edits that turn `lines` into `new_lines`, line by line where they pair up."""
    changes = []
    for tag, start, stop, new_start, new_stop in SequenceMatcher(
        None, lines, new_lines
    ).get_opcodes():
        replacement = new_lines[new_start:new_stop]
        if tag == "insert":
            changes += [(slice(start, start), entry) for entry in _split_entries(replacement)]
        elif tag == "replace" and len(replacement) == stop - start:
            changes += [
                (slice(index, index + 1), [line]) for index, line in enumerate(replacement, start)
            ]
        elif tag != "equal":
            changes.append((slice(start, stop), replacement))
    return changes


def _split_entries(lines: list[str]) -> list[list[str]]:
    """Group YAML `lines` so that each line stays with the more indented ones below it."""
    entries: list[list[str]] = []
    entry_indent = 0
    for line in lines:
        indent = len(line) - len(line.lstrip(" "))
        if entries and indent > entry_indent:
            entries[-1].append(line)
        else:
            entries.append([line])
            entry_indent = indent
    return entries


def _can_assess_prices(contract: Contract) -> bool:
    return bool(contract.roles.product and contract.roles.price_column)


def _has_history(contract: Contract) -> bool:
    return bool(contract.prices.baseline or contract.prices.history)


def _iter_history_warnings(before: Contract, after: Contract) -> Iterator[str]:
    if _has_history(before) and not _has_history(after):
        yield "The price history is no longer named, so saving removes it."
    effects = {"product": "prices are not assessed", "store": "stores have no usual volume"}
    for role, effect in effects.items():
        old_name = getattr(before.roles, role)
        new_name = getattr(after.roles, role)
        is_rename = (
            old_name
            and new_name
            and old_name not in after.columns
            and new_name not in before.columns
        )
        if after.prices.baseline and new_name != old_name and not is_rename:
            yield (
                f"The saved history was not counted by this {role} column, so {effect} until days "
                "are saved. To count it again, drop the history files in the sidebar."
            )
