import pytest
from typer.testing import CliRunner

import kiosko_dq
from kiosko_dq.cli.commands import cli
from tests.sales import ROOT, S04, make_sales, write_csv


def write_command_output(target, *arguments):
    done = CliRunner().invoke(cli, ["contract", *map(str, arguments)], catch_exceptions=False)
    target.parent.mkdir(exist_ok=True)
    target.write_text(done.stdout, "utf-8")
    return done


@pytest.mark.parametrize("drafted", [False, True], ids=["sample", "draft"])
def test_an_export_names_no_folder_and_comes_back_usable(tmp_path, drafted):
    source, odcs, back = "kiosko", tmp_path / "x.odcs.yaml", tmp_path / "elsewhere" / "back.yaml"
    if drafted:
        source = tmp_path / "own.yaml"
        write_command_output(
            source, "draft", write_csv(tmp_path / "trusted" / "week.csv", make_sales(30))
        )
    exported = write_command_output(odcs, "export", source).stdout
    assert not any(str(directory) in exported for directory in (tmp_path, ROOT))
    assert write_command_output(back, "import", odcs).stderr == ""
    assert kiosko_dq.check(S04, back).scorecard.money["overcharged"] == 58.8


def test_an_import_names_the_files_that_it_cannot_find(tmp_path):
    odcs = tmp_path / "x.odcs.yaml"
    odcs.write_text(
        write_command_output(odcs, "export", "kiosko").stdout.replace("dim_product.csv", "menu.csv")
    )
    done = write_command_output(tmp_path / "back.yaml", "import", odcs)
    assert ("file: menu.csv" in done.stdout, "menu.csv was not found" in done.stderr) == (
        True,
        True,
    )
