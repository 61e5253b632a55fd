"""Detects whether a workbook uses the 1904 date system, which calamine does not expose.

calamine applies the date system to the cells that have a date format. A date in any other cell
arrives as a serial number, which is 1,462 days lower in the 1904 system than in the 1900 system.
"""

import io
import re
from zipfile import ZipFile

# The Date1904 record of an .xls workbook with its flag set, and the id of the next record.
_XLS_PATTERN = rb"\x22\x00\x02\x00\x01\x00(?:\x0e|\xda|\xb7|\x31)[\x00\x01]"
# For each ZIP-based format, the entry that declares the date system, and the 1904 declaration.
_PATTERNS_BY_ENTRY = {
    "xl/workbook.xml": rb"""\sdate1904\s*=\s*["'](?:1|true)["']""",
    # BrtBeginBook and BrtFileVersion precede BrtWbProp, whose lowest bit is the flag.
    "xl/workbook.bin": rb"(?s)\A.{0,500}?\x99\x01[\x0c-\x7f](.)",
    "content.xml": rb"""null-date\s[^>]*date-value\s*=\s*["']1904-01-01""",
}
# The declaration precedes the sheets, and follows at most some styles.
_SEARCH_BYTES = 1 << 20


def uses_1904_date_system(data: bytes) -> bool:
    """Return whether the workbook `data` counts its serial dates from 1904."""
    if not data.startswith(b"PK"):
        return re.search(_XLS_PATTERN, data) is not None
    with ZipFile(io.BytesIO(data)) as archive:
        for entry_name in archive.namelist():
            if pattern := _PATTERNS_BY_ENTRY.get(entry_name.lower().replace("\\", "/")):
                with archive.open(entry_name) as entry:
                    match = re.search(pattern, entry.read(_SEARCH_BYTES))
                if match and match.lastindex:
                    return bool(ord(match[1]) & 1)
                return match is not None
    return False
