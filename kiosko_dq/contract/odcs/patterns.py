"""Translates regular expressions between Rust's dialect (contracts) and ECMA-262 (ODCS).

A contract's pattern matches a whole cell, and its character classes cover all of Unicode. An ODCS
pattern matches anywhere in a cell, and its classes are ASCII.
"""

import re

from kiosko_dq.contract.model import Column

_ESCAPE = r"\\(?:[dDwWsStnrfv]|x[0-9A-Fa-f]{2}|[!-/:;=?@\[-^{-~])"
_CHARACTER_SET = rf"\[\^?+(?:(?!&&|--|~~)(?:{_ESCAPE}|[^\[\]\\]))++\]"
_QUANTIFIER = r"(?:[*+?]|\{[0-9]{1,3}(?:,[0-9]{0,3})?\})\??"
_ATOM = rf"{_ESCAPE}|{_CHARACTER_SET}|[^\\\[\]{{}}(*+?|^$]"
# The syntax that has the same meaning in every common engine.
_PORTABLE_SYNTAX = re.compile(rf"(?:(?:{_ATOM})(?:{_QUANTIFIER})?|\((?:\?:)?|[|^$]|\\[bB])*+")
_NON_ASCII_ALTERNATIVE = r"|[^\x00-\x7F]"
# ECMA-262 has no POSIX classes, but authors who write one mean what Rust does.
_POSIX_CLASS = r"\[:\^?[a-z]+:\]"

_REPLACEMENTS_IN_SET = {
    r"\d": "0-9",
    r"\D": "[^0-9]",
    r"\w": "0-9A-Za-z_",
    r"\W": "[^0-9A-Za-z_]",
    # These are operators in Rust, and literals in ECMA-262.
    r"\<": "<",
    r"\>": ">",
    "[": r"\[",
    "&&": r"\&\&",
    "~~": r"\~\~",
    "--": r"-\-",
}
_REPLACEMENTS_OUTSIDE_SET = {
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[0-9A-Za-z_]",
    r"\W": "[^0-9A-Za-z_]",
    r"\<": "<",
    r"\>": ">",
    r"\b": r"(?-u:\b)",
    r"\B": r"(?-u:\B)",
}


def to_odcs_pattern(pattern: str) -> str | None:
    """Return a pattern that accepts every cell that `pattern` does, or None if not portable."""
    if not _PORTABLE_SYNTAX.fullmatch(pattern):
        return None
    anchored = f"^(?:{pattern})$"
    has_character_class = set(re.findall(r"\\(.)", pattern)) & set("dDwWsSbB")
    return anchored + _NON_ASCII_ALTERNATIVE if has_character_class else anchored


def from_odcs_pattern(pattern: str, *, is_exported: bool) -> str:
    """Return the contract pattern for an ODCS `pattern`. An invalid pattern stays invalid.

    `is_exported` says that this product wrote the document, so the original can be recovered.
    """
    original = pattern.removesuffix(_NON_ASCII_ALTERNATIVE).removeprefix("^(?:").removesuffix(")$")
    if is_exported and to_odcs_pattern(original) == pattern and _is_valid_pattern(original):
        return original
    pattern = re.sub(rf"\\.|\[(?:\\.|{_POSIX_CLASS}|[^\]\\])+\]", _translate_token, pattern)
    if not _is_valid_pattern(pattern):
        # Wrapping it in a group could make a pattern such as `a)(b` valid.
        return pattern
    for anchored_form in (r"\^\(\?:(.*)\)\$", r"\^([^|]*[^|\\])\$"):
        anchored_match = re.fullmatch(anchored_form, pattern, re.DOTALL)
        if anchored_match and _is_valid_pattern(anchored_match[1]):
            return anchored_match[1]
    return rf"[\s\S]*(?:{pattern})[\s\S]*"


def _translate_token(token_match: re.Match[str]) -> str:
    """Translate one escape or character set to Rust's dialect."""
    token = token_match[0]
    if token.startswith("\\"):
        return _REPLACEMENTS_OUTSIDE_SET.get(token, token)
    member_pattern = rf"(\\[dDwWsS])-|\\.|{_POSIX_CLASS}|\[|&&|~~|--"
    return "[" + re.sub(member_pattern, _translate_set_member, token[1:])


def _translate_set_member(member_match: re.Match[str]) -> str:
    # After a class, a hyphen is a literal and not a range.
    if class_before_hyphen := member_match[1]:
        return _REPLACEMENTS_IN_SET.get(class_before_hyphen, class_before_hyphen) + r"\-"
    return _REPLACEMENTS_IN_SET.get(member_match[0], member_match[0])


def _is_valid_pattern(pattern: str) -> bool:
    try:
        Column(pattern=pattern)
    except ValueError:
        return False
    return True
