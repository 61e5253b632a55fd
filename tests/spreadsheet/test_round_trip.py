"""Quarantine files go through a real spreadsheet, are edited there, and come back."""

import json
import os
import shutil
import subprocess
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import pytest

from kiosko_dq.export.writers import serialize_rows
from kiosko_dq.validation.result import iter_quarantine_file_rows
from tests.services.shop import Shop, make_contract_file

pytestmark = pytest.mark.skipif(not os.environ.get("CI"), reason="It starts LibreOffice. Set CI=1.")
LONG_ID = "123456789012345678"
DAY = """order_id;store_id;product_id;quantity;unit_price;order_ts
0040;S01;P002;1;1,20;14.08.2026 09:00:10
0041;S01;P002;1;;14.08.2026 09:01:11
123456789012345678;S01;P002;0;1,25;14.08.2026 09:02:12
0043;S01;P003;2;;14.08.2026 09:03:13
0040;S01;P002;1;1,20;14.08.2026 09:00:10
0044;=1+1;P099;1;1,20;14.08.2026 09:04:14
"""
SOURCES = {
    "comma": DAY,
    "point": DAY.replace(",", ".").replace(";", ",").replace("14.08.2026", "2026-08-14"),
}
FORMATS = ("csv", "xlsx")


@pytest.mark.parametrize(("locale", "mark"), [("en-US", "."), ("de-DE", ",")])
def test_only_what_was_typed_changes(tmp_path, locale, mark):
    edits = [
        (1, "unit_price", f"1{mark}659"),
        (2, "quantity", "3"),
        (3, "unit_price", f"0{mark}75"),
    ]
    files = []
    for source, kind in product(SOURCES, FORMATS):
        (tmp_path / f"{source}.txt").write_text(SOURCES[source])
        file_result = Shop(tmp_path / source, tmp_path, make_contract_file()).save(f"{source}.txt")
        quarantined = tmp_path / f"{source}-held.{kind}"
        quarantined.write_bytes(serialize_rows(iter_quarantine_file_rows(file_result.result), kind))
        copies = [str(tmp_path / f"{source}-{kind}-fixed.{item}") for item in FORMATS]
        files.append({"path": str(quarantined), "edits": edits, "copies": copies})
    job = {"locale": locale, "profile": str(tmp_path / "profile"), "files": files}
    command = [
        "/usr/bin/python3",
        Path(__file__).with_name("libreoffice_driver.py"),
        json.dumps(job),
    ]
    headers = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert {tuple(header[:6]) for header in headers} == {tuple(DAY.split("\n")[0].split(";"))}

    for patch_path in (Path(copy) for item in files for copy in item["copies"]):
        home = shutil.copytree(
            tmp_path / patch_path.name[:5], patch_path.with_suffix(f"{patch_path.suffix}.home")
        )
        shop = Shop(home, tmp_path, make_contract_file())
        shop.save(patch_path.name)
        assert shop.export_rows().drop("store_id", "product_id").rows() == [
            (order, quantity, price, datetime(2026, 8, 14, 9, index, 10 + index, tzinfo=UTC))
            for index, (order, quantity, price) in enumerate(
                [("0040", 1, 1.2), ("0041", 1, 1.659), (LONG_ID, 3, 1.25), ("0043", 2, 0.75)]
            )
        ], patch_path.name
        quarantined = shop.export_rows(quarantined=True)
        assert quarantined.select("dq_line", "store_id").rows() == [(6, "S01"), (7, "=1+1")], (
            patch_path.name
        )
