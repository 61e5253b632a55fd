import pytest

from kiosko_dq.cli.options import parse_read_options
from kiosko_dq.errors import ContractError
from kiosko_dq.readers.encoding_detection import detect_encoding
from kiosko_dq.table.text_damage import sample_non_ascii_words
from tests.readers.helpers import get_rows, read_data


def make_menu_csv(header, items):
    lines = [
        f"{index};{item};1,50;2026-08-14 09:00" for index in range(6) for item in items.split(",")
    ]
    return "\n".join([f"{header};price;at", *lines])


@pytest.mark.parametrize(
    ("encoding", "header", "items"),
    [
        ("windows-1252", "id;item", "Jalapeño"),
        ("windows-1252", "id;item", "Tè"),
        ("windows-1252", "id;item", "Crêpe,Pêche"),
        ("windows-1252", "id;item", "£2 deal,½ pint"),
        ("windows-1252", "Città;Quantità", "Caffè,Ragù"),
        ("windows-1252", "Nr;Beløp", "Smørbrød,Blåbær"),
        ("windows-1250", "Paragon;Ilość", "Masło,Gołąbki"),
        ("windows-1250", "Číslo;Zboží", "Řízek,Kuře"),
        ("windows-1251", "Чек;Товар", "Хлеб,Молоко"),
        ("windows-1251", "id;item", "Хлеб,Молоко,Пирожок"),
        ("gb18030", "单号;商品", "面包,牛肉面"),
        ("cp932", "伝票番号;商品名", "おにぎり,ソース,緑茶"),
        ("windows-1253", "Αριθμός;Προϊόν", "Καφές,Ψωμί"),
        ("koi8-r", "Чек;Товар", "Хлеб,Молоко,Пирожок"),
        ("cp866", "Чек;Товар", "Хлеб,Молоко,Пирожок"),
        ("utf-32", "id;item", "Café"),
    ],
)
def test_the_encoding_is_detected(encoding, header, items):
    table = read_data(make_menu_csv(header, items).encode(encoding))
    assert table.column_names[:2] == tuple(header.split(";"))
    assert {row[1] for row in get_rows(table)} == set(items.split(","))


def test_one_truncated_character_does_not_change_the_encoding():
    table = read_data(
        make_menu_csv("Чек;Товар", "Хлеб,Сыр").encode().replace("Сыр".encode(), b"\xd0", 1)
    )
    assert [row[1] for row in get_rows(table)[:4]] == ["Хлеб", "\ufffd", "Хлеб", "Сыр"]


@pytest.mark.parametrize("encoding", ["KOI8_R", "cp866", "iso2022_jp", "utf-7", "utf_16_be"])
def test_any_encoding_can_be_chosen(encoding):
    encoding_name = parse_read_options(encoding, None, None, None, None, None).encoding
    assert (
        get_rows(
            read_data(make_menu_csv("id;item", "Хлеб").encode(encoding), encoding=encoding_name)
        )[0][1]
        == "Хлеб"
    )


@pytest.mark.parametrize("name", ["klingon", "base64", "rot13"])
def test_a_codec_that_is_not_a_text_encoding_is_rejected(name):
    with pytest.raises(ContractError, match="--encoding: use an encoding such as"):
        parse_read_options(name, None, None, None, None, None)


def test_a_few_words_show_how_the_file_was_decoded():
    data = make_menu_csv("id;Ilość", "Tea,Masło extra,Żur").encode("windows-1250")
    assert sample_non_ascii_words(read_data(data)) == ["Ilość", "Masło", "Żur"]
    assert sample_non_ascii_words(read_data(data, encoding="cp1252"), max_count=2) == [
        "Iloœæ",
        "Mas³o",
    ]
    assert sample_non_ascii_words(read_data(make_menu_csv("id;item", "Tea"))) == []


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("windows-1251", "ПЕЛЬМЕНИ СМЕТАНА ТВОРОГ БАТОН КВАС"),
        ("windows-1250", "KNEDLÍK GULÁŠ POLÉVKA VEPŘOVÉ ČOKOLÁDA HOVĚZÍ"),
        ("windows-1252", "PURÉE ENTRECÔTE CRÈME BRÛLÉE ÑOQUIS SPÄTZLE"),
    ],
)
def test_upper_case_text_is_detected(encoding, words):
    assert detect_encoding("\n".join(["item", *words.split()]).encode(encoding)) == encoding
