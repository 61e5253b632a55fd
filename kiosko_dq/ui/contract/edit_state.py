"""The session state of a user's unsaved contract edits."""

from dataclasses import dataclass, field

from kiosko_dq.files.input_files import InputFile
from kiosko_dq.profiling.roles.doubts import VoidValue
from kiosko_dq.services.contract_editing import ContractEdit

NO_SOURCE = " none"
"""A file's source while a new one is drafted. It cannot collide, since no name has a space."""


@dataclass
class DraftOptions:
    """The roles, the voids, the key and the name that a user has set before drafting."""

    roles: dict[str, str | None] = field(default_factory=dict)
    void_values: list[VoidValue] = field(default_factory=list)
    key_columns: list[str] | None = None
    """None leaves the key to the draft."""
    name: str | None = None


@dataclass
class ContractState:
    """One user's edits, and their selections on the Contract page."""

    edits: dict[str, ContractEdit] = field(default_factory=dict)
    """The edits by source name. On this user's pages, each overrides the saved source."""
    uploaded_edit_name: str | None = None
    """The name of the edit that was uploaded in the sidebar."""
    draft_options: dict[tuple[str, ...], DraftOptions] = field(default_factory=dict)
    """The draft options, by the upload's cache scope and its column names."""
    selected_sources: dict[str | None, str] = field(default_factory=dict)
    """Maps the source in view to the source selected on the Contract page, where they differ."""
    selected_column: str | None = None
    """The column that is open in the form."""

    def get_history_files(self, source: str | None) -> tuple[InputFile, ...]:
        """Return the history files of the draft called `source`, if there is one."""
        return self.edits[source].history if source in self.edits else ()
