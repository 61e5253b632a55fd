"""Read options: a file's encoding, layout, and number and date formats."""

import codecs
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, NonNegativeInt

from kiosko_dq.table.strict_model import StrictModel

COMMON_ENCODINGS = (
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("windows-1252", "windows-1250", "windows-1251", "gb18030", "cp932"),
)
RARE_ENCODINGS = (
    *("windows-1253", "windows-1254", "windows-1255", "windows-1256"),
    *("cp874", "cp949", "big5hkscs", "koi8-r", "cp866"),
)
ENCODINGS = COMMON_ENCODINGS + RARE_ENCODINGS
"""The encodings that are detected automatically. A user can specify any other."""


def normalize_encoding_name(name: str) -> str:
    """Return the canonical name of a text encoding, or raise `ValueError` if Python lacks it."""
    try:
        # Decoding also rejects codecs that are not text encodings, such as base64.
        b"ab\0\0".decode(name, errors="replace")
    except LookupError, ValueError:
        raise ValueError("use an encoding such as utf-8, windows-1250 or shift-jis") from None
    return re.sub(r"^cp(?=125)", "windows-", codecs.lookup(name).name)


Encoding = Annotated[str, AfterValidator(normalize_encoding_name)]
Separator = Literal["comma", "semicolon", "tab", "pipe"]
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first", "year-first"]

SEPARATORS: dict[Separator, str] = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}


class Reading(StrictModel):
    """The options for reading a file. An option that is None is detected from the file."""

    encoding: Encoding | None = None
    separator: Separator | None = None
    header_line: NonNegativeInt | None = None
    """The physical line number of the header, or 0 if the file has none."""
    sheet: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None

    def with_defaults(self, defaults: Reading) -> Reading:
        """Return these options, with each one that is None taken from `defaults`."""
        return defaults.model_copy(update=self.model_dump(exclude_none=True))

    def to_layout_options(self) -> Reading:
        """Return only the options that split a file into cells, without those that parse them."""
        return self.model_copy(update={"decimal": None, "date_order": None})


AUTO_DETECT = Reading()
