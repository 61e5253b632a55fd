"""What a person sees before accepting a draft: sample lines, totals, notes and open questions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import AmbiguousFormatError
from kiosko_dq.profiling.draft.contract_draft import ContractDraft, build_draft
from kiosko_dq.profiling.draft.sales_summary import SalesSummary, summarize_sales
from kiosko_dq.profiling.draft.sample_lines import format_sample_lines
from kiosko_dq.profiling.draft.unknown_statuses import iter_unreadable_column_notes
from kiosko_dq.profiling.draft.void_expression import format_line_filters
from kiosko_dq.profiling.profile import Profile
from kiosko_dq.profiling.roles.doubts import RoleChanges, RoleDoubt, VoidValue
from kiosko_dq.profiling.roles.overrides import list_eligible_columns
from kiosko_dq.table.formatting import format_count, format_list

_LOAD_MODE_NOTES = {
    "merge": "Later files change earlier rows, so each replaces them by key (load_mode: merge).",
    "replace": "Later files repeat whole days, so each replaces those days (load_mode: replace).",
}


@dataclass(frozen=True)
class RoleCandidate:
    """One answer to a question, and the sales that it gives."""

    changes: RoleChanges
    """The role overrides that choose this answer."""
    summary: SalesSummary
    void_values: Sequence[VoidValue] = ()
    """The values that this answer adds to the voids."""


@dataclass(frozen=True)
class RoleQuestion:
    role: str
    reasons: Sequence[str]
    candidates: Sequence[RoleCandidate]
    """The draft's own choice comes first."""


@dataclass(frozen=True)
class DraftPreview:
    """Every string may hold values from the user's files, and must be shown as plain text."""

    contract: Contract
    lines: Sequence[str]
    summary: SalesSummary
    notes: Sequence[str]
    questions: Sequence[RoleQuestion]
    eligible_columns: dict[str, list[str]]
    """The columns that each role could take."""


def preview_draft(
    profile: Profile, draft: ContractDraft, omitted_file_names: Sequence[str] = ()
) -> DraftPreview:
    """Describe `draft`. `omitted_file_names` lists the files that had another shape."""
    contract = draft.contract
    summary = summarize_sales(draft.sales.dataset, contract)
    questions = []
    for role in contract.unconfirmed:
        doubts = [doubt for doubt in draft.doubts if doubt.role == role]
        candidates = [RoleCandidate({role: getattr(contract.roles, role)}, summary)]
        candidates += _iter_alternatives(profile, draft, doubts)
        questions.append(RoleQuestion(role, [doubt.reason for doubt in doubts], candidates))
    return DraftPreview(
        contract=contract,
        lines=format_sample_lines(draft.sales, contract.roles),
        summary=summary,
        notes=list(_iter_notes(profile, draft, omitted_file_names)),
        questions=questions,
        eligible_columns=list_eligible_columns(profile.dataset),
    )


def _iter_alternatives(
    profile: Profile, draft: ContractDraft, doubts: Sequence[RoleDoubt]
) -> Iterator[RoleCandidate]:
    contract = draft.contract
    key_columns = contract.key.columns if contract.key else ()
    for doubt in doubts:
        confirmation = {doubt.role: getattr(contract.roles, doubt.role)}
        choices: list[tuple[RoleChanges, Sequence[VoidValue]]] = [
            *((changes, ()) for changes in doubt.alternatives),
            *((confirmation, void_values) for void_values in doubt.void_alternatives),
        ]
        for changes, void_values in choices:
            unchanged = {
                role: name for role, name in contract.roles if name not in changes.values()
            }
            overrides = dict.fromkeys(dict(contract.roles)) | unchanged | dict(changes)
            try:
                other = build_draft(
                    profile,
                    contract.name,
                    overrides=overrides,
                    key_columns=key_columns,
                    void_values=[*draft.void_values, *void_values],
                )
            except AmbiguousFormatError:
                # A column whose format is undecided has no result to offer.
                continue
            summary = summarize_sales(other.sales.dataset, other.contract)
            yield RoleCandidate(changes, summary, void_values)


def _iter_notes(
    profile: Profile, draft: ContractDraft, omitted_file_names: Sequence[str]
) -> Iterator[str]:
    """Yield the draft's decisions that change the revenue, or that the sample lines do not show."""
    contract = draft.contract
    if omitted_file_names:
        used_names = format_list([table.name for table in profile.tables])
        yield (
            f"The files have different columns. This draft is for {used_names}, and leaves out "
            f"{format_list(omitted_file_names)}."
        )
    for line_filter in draft.non_sale_lines:
        yield f"The {line_filter.description} are not sales: {format_line_filters([line_filter])}."
    yield from iter_unreadable_column_notes(draft.sales, contract)
    if contract.total_before_discount:
        yield f"{contract.roles.discount} is subtracted from {contract.roles.total}."
    if contract.load_mode in _LOAD_MODE_NOTES:
        yield _LOAD_MODE_NOTES[contract.load_mode]
    if encoding := contract.reading.encoding:
        yield f"The text was read as {encoding}. If it looks wrong, choose another encoding."
    if profile.damaged_cell_count:
        yield f"The text is garbled in {format_count(profile.damaged_cell_count, 'cell')}."
