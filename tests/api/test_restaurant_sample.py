from pathlib import Path

import pytest

from kiosko_dq import check
from kiosko_dq.contract.serialization import parse_contract, parse_yaml
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.profiling.profile import profile_tables
from kiosko_dq.readers.reader import read_table
from kiosko_dq.reports.profile_markdown import render_profile_markdown
from kiosko_dq.ruleset.reference_table import ReferenceTable

ROOT = Path(__file__).parents[2]
SAMPLE_DIRECTORY = ROOT / "data" / "qsr_pos"
SAMPLES = parse_yaml((SAMPLE_DIRECTORY / "samples.yaml").read_text(encoding="utf-8"))


def read_sample(name):
    return read_table(InputFile.from_path(SAMPLE_DIRECTORY / name))


@pytest.mark.parametrize(
    ("name", "verdict", "quarantined", "failed_rules"),
    [
        ("clean_2026-08-10.csv", "pass", 0, set()),
        ("bad_dates_2026-08-11.csv", "quarantine", 4, {"unparseable"}),
        (
            "duplicated_batch_2026-08-12.csv",
            "quarantine",
            6,
            {"duplicated_batch", "identical_rows"},
        ),
        ("extra_column_2026-08-13.csv", "fail", 28, {"unexpected_column"}),
        ("tacotrail_2026-08-14.csv", "warn", 0, {"damaged_text"}),
    ],
)
def test_each_file_shows_its_own_failure_and_no_other(name, verdict, quarantined, failed_rules):
    summary = check(SAMPLE_DIRECTORY / name, contract="qsr_pos", as_of=SAMPLES[name]).to_json()
    assert (summary["verdict"], summary["quarantined"]) == (verdict, quarantined)
    assert {finding["rule"] for finding in summary["findings"]} == failed_rules


def test_the_published_profile_is_current(tmp_path):
    contract = parse_contract((SAMPLE_DIRECTORY / "contract.yaml").read_text(encoding="utf-8"))
    menu = {"menu_item_id": ReferenceTable.from_table(read_sample("menu.csv"), "menu_item_id")}
    key = ["order_id", "menu_item_id"]
    profile = profile_tables([read_sample(name) for name in SAMPLES], references=menu, key=key)
    generated = tmp_path / "qsr_pos.md"
    published = ROOT / "docs" / "profiles" / "qsr_pos.md"
    generated.write_text(render_profile_markdown(profile, contract), encoding="utf-8")
    is_current = published.read_text(encoding="utf-8") == generated.read_text(encoding="utf-8")
    assert is_current, f"Copy {generated} to {published}."
