"""A state machine of saves, patches, decisions, undos and deletions, checked against a model.

Every change goes through the command line. The product is asked only for the ids that a user
would look up, and never for an expected value.

By default each command has one of its writes fail, a different one each time. Set KIOSKO_DQ_SEEDS
to a number of examples for a long run, in which each command has every write fail in turn.
"""

import gzip
import json
import os
import random
import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from itertools import count, cycle
from pathlib import Path
from unittest import mock

import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from kiosko_dq.reports.trends import Trends
from kiosko_dq.services.reconciliation import reconcile_source
from kiosko_dq.services.row_export import PartitionFilter, iter_accepted_rows
from tests.delta_reader import read_delta_table
from tests.sales import KIOSKO_DIRECTORY, run_cli, run_cli_json, write_csv
from tests.services.sales_model import (
    LENIENT_TOLERANCE,
    REFERENCE_PRICES,
    STRICT_TOLERANCE,
    Delivery,
    Line,
    SalesModel,
)
from tests.services.shop import BY_ORDER, Shop, make_contract_file
from tests.storage.test_transactions import inject_failure

DAYS = [date(2026, 8, day) for day in (14, 15, 16)]
IS_LONG_RUN = "KIOSKO_DQ_SEEDS" in os.environ
# A command makes about fifteen durable writes.
SAMPLED_WRITE_INDEXES = [14, 3, 12, 7, 0, 10, 5, 13, 8, 1, 11, 6, 9, 2, 4]
EXAMPLE_COUNT = int(os.environ.get("KIOSKO_DQ_SEEDS", "2"))
# Each step draws one seed for all its choices, which keeps a failing example short to read.
STEP_ARGUMENTS = {"seed": st.integers(0, 999), "fail_writes": st.sampled_from([False] * 3 + [True])}
parametrize_key = pytest.mark.parametrize("has_key", [True, False], ids=["key", "no-key"])


def list_sale_ids(rows):
    return sorted(rows.select("order_id", "product_id").rows()) if rows.height else []


def sum_amounts(lines):
    return pytest.approx(float(sum(line.amount for line in lines)), abs=1e-6)


class CountingMachine(RuleBasedStateMachine):
    def __init__(self, has_key):
        super().__init__()
        self.cleanup = ExitStack()
        self.directory = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        home = self.directory / "home"
        self.cleanup.enter_context(mock.patch.dict(os.environ, KIOSKO_DQ_HOME=str(home)))
        changes = {
            "  history:": "  learn: false\n  history:",
            r"\w+\.csv": lambda match: json.dumps(str(KIOSKO_DIRECTORY / match[0])),
        }
        contract_file = make_contract_file(changes if has_key else changes | BY_ORDER)
        self.contract_path = self.directory / "contract.yaml"
        self.contract_path.write_text(contract_file.text, "utf-8")
        self.shop = Shop(home, self.directory, contract_file)
        self.has_key = has_key
        self.model = SalesModel()
        self.serial_numbers = count(1)
        self.write_indexes = cycle(SAMPLED_WRITE_INDEXES)
        self.approvals = []
        self.published_lines = set()

    def teardown(self):
        self.cleanup.close()

    # Steps

    @initialize()
    def send_first_file(self):
        self.send_files(seed=0, fail_writes=False)

    @rule(**STEP_ARGUMENTS)
    def send_files(self, seed, fail_writes):
        """Save up to three files in one command. One may be a second till of a saved partition."""
        generator = random.Random(seed)
        partitions = sorted({p for delivery in self.model.deliveries for p in delivery.partitions})
        deliveries = [self.write_delivery(self.generate_lines(generator))]
        if generator.random() < 0.5:
            deliveries.append(self.write_delivery(self.generate_resend(deliveries[0], generator)))
        if partitions and generator.random() < 0.5:
            lines = self.generate_lines(generator, generator.choice(partitions))
            deliveries.append(self.write_delivery(lines))
        self.save([delivery.file_name for delivery in deliveries], fail_writes=fail_writes)
        self.model.deliveries += deliveries

    @rule(**STEP_ARGUMENTS)
    def resend_rows(self, seed, fail_writes):
        generator = random.Random(seed)
        original = generator.choice(self.model.deliveries)
        delivery = self.write_delivery(self.generate_resend(original, generator))
        self.save([delivery.file_name], fail_writes=fail_writes)
        self.model.deliveries.append(delivery)

    @rule(seed=STEP_ARGUMENTS["seed"])
    def repeat_file(self, seed):
        """Offer a saved file, a compressed copy of it, or one of its patch files again."""
        generator = random.Random(seed)
        delivery = generator.choice(self.model.deliveries)
        content = (self.directory / delivery.file_name).read_bytes().replace(b"\r\n", b"\n")
        (self.directory / "copy.gz").write_bytes(gzip.compress(content))
        file_name = generator.choice([delivery.file_name, "copy.gz", *delivery.patch_file_names])
        self.save([file_name], "--tolerance", delivery.tolerance)

    @rule(**STEP_ARGUMENTS)
    def patch_prices(self, seed, fail_writes):
        """Fill in missing prices in a spreadsheet, which drops seconds and leading zeros."""
        quarantined = self.model.classify_lines()["quarantined"]
        candidates = [
            (delivery, index)
            for delivery in self.model.deliveries
            for index, line in enumerate(delivery.lines)
            if line.lacks_price and any(line is other for other in quarantined)
        ]
        if not candidates:
            return
        delivery, index = random.Random(seed).choice(candidates)
        line = delivery.lines[index]
        rows = self.read_quarantine().filter(
            ~pl.col("dq_rules").str.contains("resend|duplicated_batch"), store_id=line.store
        )
        (row,) = rows.filter(order_id=line.order_id, product_id=line.product).to_dicts()
        row.update(unit_price=line.price, order_id=int(line.order_id), order_ts=line.time[:-3])
        file_name = f"patch{next(self.serial_numbers)}.csv"
        write_csv(self.directory / file_name, [row])
        self.save([file_name], "--tolerance", delivery.tolerance, fail_writes=fail_writes)
        delivery.lines[index] = replace(line, lacks_price=False)
        delivery.patch_file_names.append(file_name)

    @rule(**STEP_ARGUMENTS)
    def change_tolerance(self, seed, fail_writes):
        delivery = random.Random(seed).choice(self.model.deliveries)
        is_strict = delivery.tolerance == STRICT_TOLERANCE
        tolerance = LENIENT_TOLERANCE if is_strict else STRICT_TOLERANCE
        self.save([delivery.file_name], "--tolerance", tolerance, fail_writes=fail_writes)
        delivery.tolerance = tolerance

    @rule(**STEP_ARGUMENTS)
    def approve_price(self, seed, fail_writes):
        quarantined = self.model.classify_lines()["quarantined"]
        products = sorted({line.product for line in quarantined if line.has_high_price})
        if not products:
            return
        product = random.Random(seed).choice(products)
        item_id = self.find_item_id("price", product)
        self.run_change("decide", item_id, "--as", "normal", fail_writes=fail_writes)
        self.model.approved_products.add(product)
        self.approvals.append((item_id, product))

    @rule(**STEP_ARGUMENTS)
    def undo_approval(self, seed, fail_writes):
        if not self.approvals:
            return
        item_id, product = self.approvals.pop(seed % len(self.approvals))
        self.run_change("decide", item_id, "--as", "reopen", fail_writes=fail_writes)
        self.model.approved_products.remove(product)

    @rule(**STEP_ARGUMENTS)
    def replace_run(self, seed, fail_writes):
        original, correction = self.write_correction(seed)
        options = ["--replace", self.find_run_id(original), "--yes"]
        self.save([correction.file_name], *options, fail_writes=fail_writes)
        self.model.deliveries.remove(original)
        self.model.deliveries.append(correction)

    @rule(**STEP_ARGUMENTS)
    def decide_on_correction(self, seed, fail_writes):
        """Send a correction, let it replace its original, undo that, and then delete it."""
        original, correction = self.write_correction(seed)
        # No row of it is accepted, which is exit code 4.
        assert run_cli(*self.build_save_command([correction.file_name])).returncode == 4
        correction.is_pending = True
        self.model.deliveries.append(correction)
        self.check_against_model()

        item_id = self.find_item_id("correction", correction.file_name)
        self.run_change("decide", item_id, "--as", "replace", fail_writes=fail_writes)
        correction.is_pending = False
        self.model.deliveries.remove(original)
        self.check_against_model()

        self.run_change("decide", item_id, "--as", "reopen", fail_writes=fail_writes)
        correction.is_pending = True
        self.model.deliveries.append(original)
        self.check_against_model()

        self.run_change("delete", self.find_run_id(correction), "--yes")
        self.model.deliveries.remove(correction)

    @rule(**STEP_ARGUMENTS)
    def delete_run(self, seed, fail_writes):
        if len(self.model.deliveries) > 1:
            delivery = random.Random(seed).choice(self.model.deliveries)
            self.run_change("delete", self.find_run_id(delivery), "--yes", fail_writes=fail_writes)
            self.model.deliveries.remove(delivery)

    @rule()
    def publish(self):
        (outcome,) = run_cli_json("publish", self.directory / "table")
        accepted = set(self.model.classify_lines()["accepted"])
        changed_days = {str(line.day) for line in accepted ^ self.published_lines}
        assert changed_days <= set(outcome["days_written"])
        self.published_lines = accepted
        self.check_lineage_rows(read_delta_table(self.directory / "table"), accepted)

    # Checks

    @invariant()
    def check_against_model(self):
        states = self.model.classify_lines()
        source = self.shop.saved_source
        self.check_documented_sql()
        exported = pl.concat(iter_accepted_rows(source, PartitionFilter(), include_lineage=True))
        self.check_lineage_rows(exported, states["accepted"])
        not_accepted = states["quarantined"] + states["duplicate"]
        assert list_sale_ids(self.read_quarantine()) == sorted(
            line.sale_id for line in not_accepted
        )

        for day in {line.day for line in states["accepted"]}:
            lines = [line for line in states["accepted"] if line.day == day]
            status = source.get_daily_status(day).to_json()
            assert (status["accepted"], status["revenue"]) == (len(lines), sum_amounts(lines))
        history = Trends.from_counts(source.counts, source.rule_set)
        assert history.day_scores["revenue"].sum() == sum_amounts(states["accepted"])

        partitions = reconcile_source(source, PartitionFilter()).to_json()
        for state, lines in states.items():
            row_counts = {(row["day"], row["store"]): row[f"{state}_rows"] for row in partitions}
            assert +Counter(row_counts) == Counter((str(line.day), line.store) for line in lines)
            assert sum(row[f"{state}_amount"] for row in partitions) == sum_amounts(lines), state

        log = source.snapshot.list_log()
        net_row_count = sum(entry.rows_added - entry.rows_removed for entry in log)
        assert net_row_count == len(states["accepted"])
        assert sum(entry.amount_change for entry in log) == sum_amounts(states["accepted"])

    def check_documented_sql(self):
        expected = sorted(line.sale_id for line in self.model.classify_lines()["accepted"])
        assert list_sale_ids(self.shop.query_accepted()) == expected

    def check_lineage_rows(self, rows, lines):
        actual = rows.select("order_id", "product_id", "dq_day", "dq_amount").rows()
        expected = [(*line.sale_id, line.day, float(line.amount)) for line in lines]
        assert sorted(actual) == sorted(expected)

    # Commands

    def run_change(self, *arguments, fail_writes=False):
        """Run a command that commits. With `fail_writes`, first run it with a write failing."""
        if fail_writes:
            self.inject_write_failures(arguments)
        process = run_cli(*arguments)
        assert process.returncode in (0, 3), process.stderr + process.stdout

    def inject_write_failures(self, arguments):
        """Assert that the exit code says whether the change was made, and leave it unmade."""
        home = self.shop.home
        home.mkdir(exist_ok=True)
        backup = home.copy(
            self.directory / f"backup{next(self.serial_numbers)}", preserve_metadata=True
        )
        commit_number = self.shop.snapshot.commit_number
        for write_index in count() if IS_LONG_RUN else [next(self.write_indexes)]:
            with pytest.MonkeyPatch.context() as patcher:
                failures = inject_failure(patcher, write_index)
                process = run_cli(*arguments)
            if process.returncode == 4:
                assert failures, process.stderr + process.stdout
                assert self.shop.snapshot.commit_number == commit_number, process.stderr
                self.check_documented_sql()
                continue
            # Either the write was only to a cache, or there are no more writes to fail.
            assert process.returncode in (0, 3), process.stderr
            assert self.shop.snapshot.commit_number == commit_number + 1
            shutil.rmtree(home)
            backup.copy(home, preserve_metadata=True)
            if not failures:
                assert write_index > 0, "The command made no durable write."
                return

    def save(self, file_names, *options, fail_writes=False):
        self.run_change(*self.build_save_command(file_names), *options, fail_writes=fail_writes)

    def build_save_command(self, file_names):
        paths = [self.directory / name for name in file_names]
        options = ["--save", "--contract", self.contract_path, "--as-of", "unknown", "--json"]
        return ["check", *paths, *options]

    def read_quarantine(self):
        return self.shop.export_rows(quarantined=True)

    def find_run_id(self, delivery):
        (runs,) = run_cli_json("runs")
        (run,) = (r for r in runs if r["file"] == delivery.file_name and not r["superseded_by"])
        return run["id"]

    def find_item_id(self, kind, text):
        (items,) = run_cli_json("review")
        (item,) = (item for item in items if item["kind"] == kind and text in json.dumps(item))
        return item["id"]

    # Data

    def write_delivery(self, lines):
        delivery = Delivery(f"file{next(self.serial_numbers)}.csv", lines)
        write_csv(self.directory / delivery.file_name, [line.to_cells() for line in lines])
        return delivery

    def generate_lines(self, generator, partition=None):
        """Return new sales, later than all earlier ones, by default in a new partition."""
        day, store = partition or (generator.choice(DAYS), f"S{next(self.serial_numbers):03}")
        lines = []
        for order_index in range(generator.randint(7, 9)):
            number = next(self.serial_numbers)
            # Values depend on the order's number, so that a repeated seed repeats no sale.
            values = random.Random(number)
            time = f"{day} {6 + number // 60:02}:{number % 60:02}:{values.randint(1, 59):02}"
            product_count = 1 if self.has_key else values.randint(1, 3)
            for product in values.sample(list(REFERENCE_PRICES), product_count):
                line = Line(f"{number:05}", store, product, values.randint(1, 4), time)
                if order_index > 3:
                    failure = values.choice(["lacks_price", "has_high_price", None])
                    line = replace(line, **{failure: True}) if failure else line
                lines.append(line)
        return lines

    def generate_resend(self, original, generator):
        """Return the last orders of `original`, perhaps with their prices, and then new sales."""
        order_ids = list(dict.fromkeys(line.order_id for line in original.lines))
        resent_ids = order_ids[-generator.randint(1, 4) :]
        lines = [replace(line) for line in original.lines if line.order_id in resent_ids]
        if generator.random() < 0.5:
            lines = [replace(line, lacks_price=False) for line in lines]
        return lines + self.generate_lines(generator)

    def write_correction(self, seed):
        """Return a delivery, and a copy of it that has new order ids and lacks its second order."""
        generator = random.Random(seed)
        candidates = [
            delivery
            for delivery in self.model.deliveries
            if self.model.is_alone(delivery) and len(delivery.partitions) == 1
        ]
        if candidates:
            original = generator.choice(candidates)
        else:
            original = self.write_delivery(self.generate_lines(generator))
            self.save([original.file_name])
            self.model.deliveries.append(original)
        order_ids = list(dict.fromkeys(line.order_id for line in original.lines))
        del order_ids[1]
        new_ids = {order_id: f"{next(self.serial_numbers):05}" for order_id in order_ids}
        lines = [
            replace(line, order_id=new_ids[line.order_id])
            for line in original.lines
            if line.order_id in new_ids
        ]
        return original, self.write_delivery(lines)


@parametrize_key
def test_each_sale_counts_once_after_any_steps(has_key):
    options = settings(
        max_examples=EXAMPLE_COUNT,
        stateful_step_count=10,
        # Shrinking would replay the commands hundreds of times.
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: CountingMachine(has_key), settings=options)


@parametrize_key
def test_each_step_survives_a_failed_write(has_key):
    """A few random examples cannot reach every step, so this runs them all in a fixed order."""
    machine = CountingMachine(has_key)
    steps = [
        machine.send_files,
        machine.decide_on_correction,
        machine.resend_rows,
        machine.approve_price,
        machine.patch_prices,
        machine.undo_approval,
        machine.change_tolerance,
        machine.send_files,
        machine.replace_run,
        machine.delete_run,
    ]
    with machine.cleanup:
        for seed, step in enumerate(steps):
            commit_number = machine.shop.snapshot.commit_number
            step(seed=seed, fail_writes=has_key)
            assert machine.shop.snapshot.commit_number > commit_number, step.__name__
            machine.check_against_model()
            machine.publish()
