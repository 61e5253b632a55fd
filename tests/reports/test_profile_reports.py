import io

import polars as pl
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from kiosko_dq.cli.profile_view import print_profile
from kiosko_dq.contract.serialization import parse_contract
from kiosko_dq.profiling.profile import profile_tables
from kiosko_dq.reports.profile_markdown import render_profile_markdown
from kiosko_dq.reports.severity import build_severity_table
from kiosko_dq.table.table import Table

MARKUP = [
    "![x](http://localhost/x.png)",
    "[a link](page)",
    "<img src=x>",
    "**bold** _slanted_ ~~gone~~",
    "`a``b`",
    "a|b",
    "# title",
    "- item",
    "&amp;",
    "[red]x[/nothing]",
]


def profile_value(text):
    frame = pl.DataFrame({text: [text, text], "n": [1, 2]})
    return profile_tables([Table.from_frame(frame, text)], key=[text])


@pytest.mark.parametrize("text", MARKUP)
def test_users_text_shows_as_itself_in_markdown(text):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = blocks.parse(render_profile_markdown(profile_value(text)))
    inline = [token.children for token in tokens if token.children]
    assert {child.type for children in inline for child in children} <= {"text", "code_inline"}
    assert not {token.type for token in tokens} & {"bullet_list_open", "html_block"}
    assert text in ["".join(child.content for child in children) for children in inline]


def test_an_address_is_not_left_for_a_viewer_to_link():
    assert "| `www.example.com` |" in render_profile_markdown(profile_value("www.example.com"))


@pytest.mark.parametrize(
    ("text", "expected"), [("[red]x[/nothing]", "[red]x[/nothing]"), ("a\x1b[2Jb", "a⟨U+001B⟩[2Jb")]
)
def test_users_text_cannot_style_or_drive_the_terminal(text, expected):
    output = io.StringIO()
    print_profile(profile_value(text), Console(file=output, width=200, color_system=None))
    assert expected in output.getvalue()
    assert "\x1b" not in output.getvalue()


def test_a_file_without_rows_has_a_report():
    empty = Table.from_frame(pl.DataFrame(schema={"a": pl.String}))
    assert "0 rows" in render_profile_markdown(profile_tables([empty], key=["a"]))


def test_the_severity_table_has_the_contracts_own_rules_and_actions():
    contract = parse_contract("""
        name: shop
        columns:
          id: {required: true}
          n: {type: integer, min: 1, below: 50, actions: {range: fail}}
        key: {columns: [id]}
        actions: {missing: warn}
    """)
    table = build_severity_table(contract)
    rules = {rule: (dimension, action) for rule, dimension, action, _ in table.rows()}
    assert rules["n is below 1"] == rules["n is not below 50"] == ("validity", "fail")
    assert rules["id is missing"] == ("completeness", "warn")
    assert "n is missing" not in rules
    assert not {"accuracy", "freshness", "day"} & set(table["Dimension"])
