"""Drafts a contract from files, for the command line and for the page."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.serialization import to_yaml, update_contract
from kiosko_dq.files.input_files import InputFile, find_input_files
from kiosko_dq.profiling.draft.contract_draft import (
    ContractDraft,
    build_draft,
    derive_source_name,
    to_source_name,
)
from kiosko_dq.profiling.draft.draft_preview import DraftPreview, preview_draft
from kiosko_dq.profiling.draft.file_shapes import select_main_shape
from kiosko_dq.profiling.profile import Profile
from kiosko_dq.profiling.roles.doubts import VoidValue
from kiosko_dq.profiling.roles.overrides import RoleOverrides
from kiosko_dq.readers.reader import ProgressCallback, ignore_progress
from kiosko_dq.services.contract_editing import ContractEdit, require_unused_name
from kiosko_dq.services.profile_files import profile_data
from kiosko_dq.services.source_management import find_unused_name
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.table.reading import AUTO_DETECT, Reading


@dataclass(frozen=True)
class Draft:
    """A drafted contract, with the profile of the files that it is for."""

    profile: Profile
    contract_draft: ContractDraft
    omitted_file_names: Sequence[str]
    """The files that were left out because they have other columns."""

    @property
    def contract(self) -> Contract:
        return self.contract_draft.contract

    @cached_property
    def preview(self) -> DraftPreview:
        return preview_draft(self.profile, self.contract_draft, self.omitted_file_names)


def draft_from_profile(
    profile: Profile,
    *,
    name: str | None = None,
    roles: RoleOverrides | None = None,
    key_columns: Sequence[str] | None = None,
    void_values: Sequence[VoidValue] = (),
    files: Sequence[InputFile] = (),
) -> Draft:
    """Draft from the profiled files of one shape. By default it is named after them.

    Those of `files` that are used, and that are on disk, become the contract's price history.
    """
    main_profile = select_main_shape(profile)
    used_names = [table.name for table in main_profile.tables]
    origins = dict.fromkeys(file.origin for file in files if file.name in used_names)
    contract_draft = build_draft(
        main_profile,
        name or derive_source_name(*used_names),
        history=[str(origin) for origin in origins if isinstance(origin, Path)],
        overrides=roles,
        key_columns=key_columns,
        void_values=void_values,
    )
    omitted_names = [table.name for table in profile.tables if table.name not in used_names]
    return Draft(main_profile, contract_draft, omitted_names)


def draft_from_files(
    paths: Sequence[Path],
    read_options: Reading = AUTO_DETECT,
    name: str | None = None,
    roles: RoleOverrides | None = None,
    progress: ProgressCallback = ignore_progress,
    *,
    void_values: Sequence[VoidValue] = (),
) -> Draft:
    """Read, profile and draft. A directory gives the source its name."""
    profile = profile_data(*paths, reading=read_options, progress=progress)
    # Profiling has already reported the files that are skipped.
    files = find_input_files(paths, on_skip=lambda message: None)
    if name is None and paths[0].is_dir():
        name = derive_source_name(paths[0].absolute().name)
    return draft_from_profile(profile, name=name, roles=roles, void_values=void_values, files=files)


def suggest_source_name(snapshot: Snapshot, draft: Draft, unsaved_names: Collection[str]) -> str:
    """Return the draft's name, numbered if a saved or an unsaved source already has it."""
    return find_unused_name(snapshot, draft.contract.name, unsaved_names)


def create_contract_edit(
    draft: Draft, files: Sequence[InputFile], name: str, unsaved_names: Collection[str]
) -> ContractEdit:
    """Return the draft as an unsaved source, with the files that it is for as its price history."""
    name = to_source_name(name) if name else draft.contract.name
    require_unused_name(name, unsaved_names)
    contract_file = ContractFile.from_browser(to_yaml(update_contract(draft.contract, name=name)))
    used_files = tuple(file for file in files if file.name not in draft.omitted_file_names)
    return ContractEdit(contract_file, drafted_from=used_files)
