"""Works out what a column's name says about its content. The vocabulary is in `names.toml`.

A name is split into words, and each word has one meaning, such as `price`, `id` or `time`.
"""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache
from importlib import resources

from kiosko_dq.table.text_folding import fold_text

Meanings = frozenset[str]
UNKNOWN = "unknown"
"""The meaning of a word that no language lists."""

_FILLER = "filler"
# The scripts from this code point (Thai) on leave no space between words.
_FIRST_UNSPACED_CHARACTER = "\u0e00"
# A shorter stem would be found inside unrelated words.
_MIN_STEM_LENGTH = 4
_MAX_SUFFIX_LENGTH = 2
_MAX_PHRASE_WORDS = 3
_MAX_NAME_LENGTH = 80
_CACHE_SIZE = 50_000
_RECORD_MEANINGS = {"line", "order", "sale", "till"}


class NameMatch(IntEnum):
    """How strongly a column's name indicates a role."""

    CONTRADICTED = -1
    NEUTRAL = 0
    POSSIBLE = 1
    """The column has the role only if its values confirm it."""
    LIKELY = 2
    """The column has the role unless its values refute it."""
    CERTAIN = 3


@dataclass(frozen=True)
class _RolePattern:
    """The meanings that indicate a role, separated by spaces. `a+b` requires both meanings."""

    certain: str
    likely: str = ""
    possible: str = ""
    permitted: str = ""
    """Further meanings that the name may have. Any other meaning contradicts the role."""


_ROLE_PATTERNS = {
    "store": _RolePattern(
        certain="store", likely="place", permitted="id name description sale till"
    ),
    "order": _RolePattern(certain="order sale+id", permitted="id name sale till"),
    "product": _RolePattern(
        certain="product",
        likely="description items line+name variant+id stock+id",
        possible="name variant",
        permitted="id line sale order",
    ),
    "name": _RolePattern(
        certain="product+name",
        likely="product description line+name",
        possible="name items",
        permitted="line sale",
    ),
    "quantity": _RolePattern(
        certain="quantity",
        possible="count items unit amount weight sale",
        permitted="id line product order total net later time",
    ),
    "price": _RolePattern(
        certain="price unit+amount unit+value unit+rate",
        possible="rate cost list amount unit",
        permitted="line product variant order sale gross net weight quantity currency time",
    ),
    "total": _RolePattern(
        certain="total amount sale line+price line+value",
        likely="gross net",
        possible="price cost order payment value",
        permitted="line row product items later currency",
    ),
    "discount": _RolePattern(
        certain="discount",
        permitted=(
            "line product sale order total amount value price rate percent unit gross net "
            "promotion person"
        ),
    ),
}


@lru_cache(maxsize=_CACHE_SIZE)
def match_role(name: str, role: str) -> NameMatch:
    """Return how strongly `name` indicates `role`. An unknown word lowers the match by one step."""
    meanings = get_meanings(name)
    pattern = _ROLE_PATTERNS[role]
    compatible_meanings = re.findall(r"\w+", " ".join(vars(pattern).values()))
    if meanings - {UNKNOWN, *compatible_meanings}:
        return NameMatch.CONTRADICTED
    for strength, alternatives in (
        (NameMatch.CERTAIN, pattern.certain),
        (NameMatch.LIKELY, pattern.likely),
        (NameMatch.POSSIBLE, pattern.possible),
    ):
        if any(meanings.issuperset(required.split("+")) for required in alternatives.split()):
            return NameMatch(strength - 1) if UNKNOWN in meanings else strength
    return NameMatch.NEUTRAL


def has_meaning(name: str, *meanings: str) -> bool:
    """Return whether a name such as `UnitPrice` or `Artikelnummer` has any of `meanings`."""
    return not get_meanings(name).isdisjoint(meanings)


def is_id_name(name: str) -> bool:
    """Return whether a column with this name holds identifiers, even if they look like numbers."""
    meanings = get_meanings(name)
    if meanings & {"id", "postcode"}:
        return not meanings & {"quantity", "time"}
    return meanings in ({"store"}, {"product"}, {"order"})


def is_measure_name(name: str) -> bool:
    """Return whether `name` is probably that of a quantity, a price or a total."""
    roles = ("quantity", "price", "total")
    return max(match_role(name, role) for role in roles) >= NameMatch.LIKELY


@lru_cache(maxsize=_CACHE_SIZE)
def get_meanings(name: str) -> Meanings:
    """Return the meanings of the words in `name`. The longest known phrase is matched first."""
    words = _split_words(_strip_record_path(name))
    # `sold_at` is a time, and `price_at_sale` is not.
    meanings = {"time"} if words[-1:] in (["at"], ["on"]) else set()
    vocabulary = _load_vocabulary()
    while words:
        lengths = range(min(len(words), _MAX_PHRASE_WORDS), 1, -1)
        word_count = next((count for count in lengths if "".join(words[:count]) in vocabulary), 1)
        phrase = "".join(words[:word_count])
        words = words[word_count:]
        meanings |= _parse_compound(phrase) or _match_affixes(phrase)
    return frozenset(meanings - {_FILLER})


def find_words_in_same_language(
    known_words: Iterable[str], meaning: str, excluded: Iterable[str]
) -> list[str]:
    """Return the words for `meaning` in the languages of `known_words`, less `excluded`."""
    words = []
    for known_word in known_words:
        listed_words = _find_language(known_word).get(meaning, "").split()
        words += [word.replace("-", " ") for word in listed_words]
    excluded_words = set(map(fold_text, excluded))
    return [word for word in dict.fromkeys(words) if fold_text(word) not in excluded_words]


def list_vocabulary() -> list[tuple[str, str]]:
    """Return every word in the form in which it is matched, with its meaning."""
    return [
        (word.replace("-", ""), meaning)
        for language in _load_languages()
        for meaning, words in language.items()
        for word in fold_text(words).split()
    ]


def _strip_record_path(name: str) -> str:
    """Drop the leading `Order Lines/` of a path, which names the record and not the field."""
    record, separator, field = name[:_MAX_NAME_LENGTH].partition("/")
    if not separator or not {"line"} <= get_meanings(record) <= _RECORD_MEANINGS:
        return name
    # `Order Lines/ID` and `Lines/Name` need their record to mean anything.
    return field if get_meanings(field) - {"id", "name", UNKNOWN} else name


def _split_words(name: str) -> list[str]:
    """Split a name into folded words, less any unit or currency in brackets."""
    name = re.sub(r"(?<=.)[(\[（].*?[)\]）]", _replace_brackets, name[:_MAX_NAME_LENGTH])
    spaced = fold_text(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    if max(spaced, default="") >= _FIRST_UNSPACED_CHARACTER:
        spaced = _compile_unspaced_words().sub(r" \g<0> ", spaced)
    return re.findall(r"n°|[^\W\d_]+|[#%]", spaced)


def _replace_brackets(match: re.Match[str]) -> str:
    """Keep `(incl. VAT)`, which tells two amounts apart, and drop any other text in brackets."""
    phrase = re.sub(r"\W", "", fold_text(match[0]))
    return match[0] if _load_vocabulary().get(phrase) in ("gross", "net") else " "


@lru_cache(maxsize=_CACHE_SIZE)
def _parse_compound(word: str) -> Meanings:
    """Return the meanings of a word that consists only of known words, as `rechnung-s-nummer` does.

    Each part may have a short suffix. The result is empty if any part is unknown.
    """
    vocabulary = _load_vocabulary()
    if word in vocabulary:
        return frozenset([vocabulary[word]])
    for stem_length in range(len(word) - 1, 1, -1):
        meaning = vocabulary.get(word[:stem_length], _FILLER)
        if meaning == _FILLER:
            continue
        max_suffix_length = _MAX_SUFFIX_LENGTH if stem_length >= _MIN_STEM_LENGTH else 0
        for suffix_length in range(max_suffix_length + 1):
            remainder = word[stem_length + suffix_length :]
            if not remainder or _parse_compound(remainder) - {_FILLER}:
                return _parse_compound(remainder) | {meaning}
    return frozenset()


def _match_affixes(word: str) -> Meanings:
    """Return `UNKNOWN`, and the meaning of the longest known word at each end of `word`."""
    vocabulary = _load_vocabulary()
    lengths = range(len(word), _MIN_STEM_LENGTH, -1)
    prefixes = [word[:length] for length in lengths]
    suffixes = [word[-length:] for length in lengths]
    meanings = {UNKNOWN}
    for affixes in (prefixes, suffixes):
        meanings.add(next((vocabulary[affix] for affix in affixes if affix in vocabulary), UNKNOWN))
    return frozenset(meanings)


def _find_language(word: str) -> dict[str, str]:
    """Return the first language that lists `word` or its stem, as its words by meaning."""
    word = fold_text(word)
    stems = {word[: len(word) - length] for length in range(_MAX_SUFFIX_LENGTH + 1)}
    for language in _load_languages():
        if not stems.isdisjoint(fold_text(" ".join(language.values())).split()):
            return language
    return {}


@cache
def _load_languages() -> list[dict[str, str]]:
    text = resources.files("kiosko_dq.profiling").joinpath("names.toml").read_text("utf-8")
    return list(tomllib.loads(text).values())


@cache
def _load_vocabulary() -> dict[str, str]:
    return dict(list_vocabulary())


@cache
def _compile_unspaced_words() -> re.Pattern[str]:
    words = (word for word in _load_vocabulary() if word >= _FIRST_UNSPACED_CHARACTER)
    return re.compile("|".join(sorted(words, key=len, reverse=True)))
