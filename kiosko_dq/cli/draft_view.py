"""Prints what a draft found on standard error, so that standard output holds only the contract."""

import shlex

from kiosko_dq.cli import terminal
from kiosko_dq.profiling.draft.draft_preview import DraftPreview, RoleCandidate


def print_draft_preview(preview: DraftPreview) -> None:
    lines = ["Some of the lines, read as sales:"]
    lines += [f"  {line}" for line in preview.lines]
    lines += [f"In all: {preview.summary}.", *preview.notes]
    lines.append("Roles, which --role ROLE=COLUMN corrects:")
    for role, column_name in preview.contract.roles:
        marker = " (unconfirmed)" if role in preview.contract.unconfirmed else ""
        lines.append(f"  {role:<11}{column_name or '(none)'}{marker}")
    for question in preview.questions:
        lines.append(f"The {question.role} is unconfirmed. {' '.join(question.reasons)}")
        lines.append("To settle it, draft again with:")
        lines += [
            f"  {_format_options(candidate)}: {candidate.summary}"
            for candidate in question.candidates
        ]
    for line in lines:
        terminal.print_error(line)


def _format_options(candidate: RoleCandidate) -> str:
    arguments = []
    for role, column_name in candidate.changes.items():
        arguments += ["--role", f"{role}={column_name or ''}"]
    for column_name, value in candidate.void_values:
        arguments += ["--void", f"{column_name}={value}"]
    return shlex.join(arguments)
