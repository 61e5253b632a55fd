import polars as pl
import pytest

from kiosko_dq.files.input_files import InputFile
from kiosko_dq.profiling.profile import profile_tables
from kiosko_dq.profiling.text_damage import suggest_spelling
from kiosko_dq.readers.reader import read_table
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.text_damage import classify_text_damage


def find_encoding_issues(data, **reading):
    table = read_table(InputFile("menu.csv", data), Reading(**reading))
    return {issue.kind: issue for issue in profile_tables([table]).encoding_issues}


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Jalape?o", "lost letter"),
        ("JALAPE?O", "lost letter"),
        ("Jalape??o", "lost letter"),
        ("Chocolate ?clair", "lost letter"),
        ("Caf? Latte", "lost letter"),
        ("JalapeÃ±o", "mojibake"),
        ("PIÃ‘A", "mojibake"),
        ("Joeâ€™s", "mojibake"),
        ("Jalape\ufffdo", "replacement character"),
        ("CafŽ mo’do", "wrong encoding"),
        ("MЃsli", "wrong encoding"),
        ("KŠse", "wrong encoding"),
        ("Br”tchen", "wrong encoding"),
        ("Jalape–o", "wrong encoding"),
        ("Caf‚", "wrong encoding"),
        ("Taco\x07", "control character"),
        ("Ta\u200bco", "invisible character"),
        ("\u202eTaco", "invisible character"),
    ],
)
def test_damage_is_named(text, kind):
    assert classify_text_damage(pl.Series([text])).to_list() == [kind]


@pytest.mark.parametrize(
    "text",
    [
        "Jalapeño",
        "SÃO PAULO",
        "“MAÇÃ”",
        "Crème brûlée",
        "Åsa Ärlig",
        "寿司",
        "Šunka, ŽITNÝ chléb",
        "Bœuf à l’ancienne",
        "Tea–coffee set",
        "„Große“ Brezel",
        "Сок Rich 1л",
        "Vitamin D 25μg",
        "Extra cheese?",
        "Ready? Go",
        "¿Qué tal?",
        "?",
        "Pad, 5 ?” x 11”",
        "https://example.com/menu?item",
        "menu?item=taco",
        "two\nlines\tand a tab",
        "no\xa0break",
        "👩\u200d🍳",
        "",
        None,
    ],
)
def test_intact_text_is_not_flagged(text):
    assert classify_text_damage(pl.Series([text], dtype=pl.String)).to_list() == [None]


@pytest.mark.parametrize("word", ["Jalapeño", "Müller’s", "à la crème", "€5"])
@pytest.mark.parametrize("times", [1, 2])
def test_mojibake_is_undone_however_often_it_happened(word, times):
    damaged = word
    for _ in range(times):
        damaged = damaged.encode().decode("windows-1252")
    assert suggest_spelling(damaged, {}) == word


def test_a_lost_letter_is_taken_from_an_intact_copy_in_the_file():
    data = "id,name\n1,Herr Böhme\n2,Frau B?hme\n3,B?HME\n4,K?nig\n5,K?nig\n".encode()
    found = find_encoding_issues(data)["lost letter"]
    assert (found.column, found.count) == ("name", 4)
    assert {
        issue.value: ([location.line for location in issue.lines], issue.likely)
        for issue in found.examples
    } == {
        "Frau B?hme": ([3], "Frau Böhme"),
        "B?HME": ([4], "BÖHME"),
        "K?nig": ([5, 6], None),
    }


def test_no_spelling_is_offered_where_two_fit():
    found = find_encoding_issues("id,name\n1,Möller\n2,Müller\n3,M?ller\n".encode())
    assert found["lost letter"].examples[0].likely is None


@pytest.mark.parametrize("encoding", [None, "utf-8", "windows-1252"])
def test_a_file_in_two_encodings_is_reported_however_it_is_read(encoding):
    data = "id,name\n1,Piña\n2,Limón\n".encode() + "3,Jalapeño\n".encode("windows-1252")
    assert "mixed encodings" in find_encoding_issues(data, encoding=encoding)


def test_damage_throughout_is_not_called_mixed():
    assert set(find_encoding_issues("id,name\n1,PiÃ±a\n2,LimÃ³n\n".encode())) == {"mojibake"}


def test_a_damaged_column_name_is_found_on_the_header_line():
    example = find_encoding_issues("id,StraÃŸe\n1,Ring\n".encode())["mojibake"].examples[0]
    assert (example.lines[0].line, example.likely) == (1, "Straße")
