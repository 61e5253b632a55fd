"""Recognizes the file formats that cannot be read, so that the error can name a remedy."""

import re

from kiosko_dq.errors import ReadError

SIGNATURE_BYTES = 1_024
"""The number of leading bytes from which a format is recognized."""
SAVE_AS_REMEDY = "Save it as CSV or Excel."

_EXPORT_REMEDY = "Export the table as CSV or Parquet."
_REPACK_REMEDY = "Unpack it, or pack its files as ZIP."
# Each pattern matches the start of a file, and maps to the format's name and the remedy.
_BINARY_FORMATS = {
    rb"%PDF-": ("a PDF", "Export the same report as CSV or Excel."),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": ("a picture", _EXPORT_REMEDY),
    rb"7z\xbc\xaf": ("a 7-Zip archive", _REPACK_REMEDY),
    rb"Rar!\x1a": ("a RAR archive", _REPACK_REMEDY),
    rb"BZh[1-9]1AY": ("a bzip2 archive", _REPACK_REMEDY),
    rb"\xfd7zXZ": ("an xz archive", _REPACK_REMEDY),
    rb"\x28\xb5\x2f\xfd": ("a Zstandard archive", _REPACK_REMEDY),
    rb"(?s:.{256})\0ustar": ("a tar archive", _REPACK_REMEDY),
    rb"SQLite format 3": ("an SQLite database", _EXPORT_REMEDY),
    rb"(?s:.{8})DUCK.\0": ("a DuckDB database", _EXPORT_REMEDY),
    rb"\0\x01\0\0Standard (?:Jet|ACE)": ("an Access database", _EXPORT_REMEDY),
    rb"[\x03\x30\x31\x83\x8b\xf5](?s:.)[\x01-\x0c][\x01-\x1f]": ("a dBase file", _EXPORT_REMEDY),
    rb"ARROW1\0|FEA1": ("an Arrow or Feather file", _EXPORT_REMEDY),
    rb"Obj\x01": ("an Avro file", _EXPORT_REMEDY),
    rb"\{\\rtf": ("a word processor's document", _EXPORT_REMEDY),
}
# These patterns match the start of the text, after it is transcoded to UTF-8.
_TEXT_FORMATS = {
    rb'\s*(?:\{\s*"[^"]*"\s*:|\[\s*(?:[{\[]|\]\s*$))': (
        "one JSON document",
        "Save it as CSV, or as JSON lines with one object on each line.",
    ),
    rb"(?s:.*)urn:schemas-microsoft-com:office:spreadsheet": (
        "an XML Spreadsheet 2003",
        "Open it in a spreadsheet, and save it as .xlsx or CSV.",
    ),
    rb"\s*<(?:\?xml|[\w:]+>\s*<)": ("XML", SAVE_AS_REMEDY),
    rb"MIME-Version:|From: <Saved by": ("a web archive or an email", SAVE_AS_REMEDY),
    rb"ID;P[A-Z]+[^\r\n]*[\r\n]+[BCFOP];": ("a SYLK file", SAVE_AS_REMEDY),
}


def reject_unsupported_binary(leading_bytes: bytes) -> None:
    """Raise `ReadError` if a file starts with the signature of an unsupported binary format."""
    _reject_formats(leading_bytes, _BINARY_FORMATS)


def reject_unsupported_text(leading_text: bytes) -> None:
    """Raise `ReadError` if UTF-8 text starts like an unsupported format, such as XML."""
    _reject_formats(leading_text[:SIGNATURE_BYTES], _TEXT_FORMATS)


def _reject_formats(leading_bytes: bytes, formats: dict[bytes, tuple[str, str]]) -> None:
    for pattern, (format_name, remedy) in formats.items():
        if re.match(pattern, leading_bytes):
            raise ReadError(f"The file is {format_name}, which cannot be read as a table. {remedy}")
