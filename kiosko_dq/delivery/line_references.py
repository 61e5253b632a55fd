"""What one delivery says about the lines of an earlier one."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Literal

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from kiosko_dq.table.strict_model import StrictModel

Relation = Literal["withdrawn", "displaced", "obsolete", "disputed"]
LineRanges = tuple[tuple[int, int], ...]
"""The first and the last line of each run of consecutive lines."""


class LineReference(StrictModel):
    """Some lines of an earlier delivery, and what a later delivery has done to them.

    It is stored with the later delivery's run, so that deleting that run undoes it.
    """

    delivery: str
    relation: Relation
    """What the lines are:

    - `withdrawn`: they are left out of their delivery.
    - `displaced`: they failed a rule, and are duplicates of valid copies in the later delivery.
    - `obsolete`: they are duplicates of withdrawn rows, and stay duplicates.
    - `disputed`: the later delivery has a conflict or a question about them.
    """
    ranges: LineRanges
    item: str | None = None
    """The decision that it follows from. Reopening that item cancels it."""
    displacing_ranges: LineRanges = ()
    """For `displaced` lines, the later delivery's own lines that have taken their place."""

    @property
    def line_count(self) -> int:
        """The number of lines that it names."""
        return sum(last - first + 1 for first, last in self.ranges)


def serialize_references(references: Sequence[LineReference]) -> str | None:
    """Return `references` as JSON, or None if there are none."""
    return _get_list_adapter().dump_json(list(references)).decode() if references else None


def parse_references(text: str) -> list[LineReference]:
    """Return the references that `serialize_references` wrote."""
    return _get_list_adapter().validate_json(text)


@cache
def _get_list_adapter() -> TypeAdapter[list[LineReference]]:
    return TypeAdapter(list[LineReference])


def to_line_ranges(lines: pl.Series) -> LineRanges:
    """Return the runs of consecutive numbers in `lines`, in ascending order."""
    line = pl.col("line")
    frame = lines.unique().sort().cast(pl.Int64).to_frame("line")
    runs = frame.group_by(run=line - pl.int_range(pl.len()), maintain_order=True)
    return tuple(runs.agg(first=line.first(), last=line.last()).drop("run").iter_rows())


def contains_ranges(outer: LineRanges, inner: LineRanges) -> bool:
    """Return whether every line of `inner` is in `outer`."""
    if not inner or outer == inner:
        return True
    return bool(expand_line_ranges(inner).is_in(expand_line_ranges(outer).implode()).all())


def expand_line_ranges(ranges: Iterable[tuple[int, int]]) -> pl.Series:
    """Return every line of `ranges`."""
    lines = [np.arange(first, last + 1, dtype=np.uint32) for first, last in ranges]
    return pl.Series("line", np.concatenate([np.empty(0, np.uint32), *lines]))
