"""A synthetic month of four stores, validated like any other, in a home directory of its own."""

import random
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

from kiosko_dq.contract.form_values import with_prices
from kiosko_dq.files.directories import SAMPLES_DIRECTORY, get_home_directory
from kiosko_dq.files.input_files import InputFile
from kiosko_dq.pricing.learned_prices import LEARNED_PRICES_SCHEMA
from kiosko_dq.pricing.price_book import PriceBook
from kiosko_dq.readers.reader import ProgressCallback, ignore_progress
from kiosko_dq.ruleset.history_counts import HistoryCounts
from kiosko_dq.services.check_files import check_files
from kiosko_dq.services.check_results import OutputOptions
from kiosko_dq.services.ingestion import CheckOptions
from kiosko_dq.storage.contract_file import CONTRACT_FILE_NAME, DEFAULT_SOURCE, ContractFile
from kiosko_dq.storage.run_store import RunStore

_DAYS = [date(2026, 8, day) for day in range(1, 32)]
_PRICE_CHANGE_DAY = date(2026, 8, 15)
_PRICE_INCREASE_FACTOR = 1.8
_USUAL_SALE_COUNTS = {"Harbour": 90, "Market": 70, "Park": 55, "Station": 60}
_USUAL_FAILURE_RATE = 0.012
_OPENING_TIME = time(8)
_OPEN_MINUTES = 720
_ARRIVAL_TIME = time(14)


def get_demo_home() -> Path:
    """Return the home directory of the synthetic month."""
    return get_home_directory() / "demo"


def load_demo(progress: ProgressCallback = ignore_progress) -> None:
    """Save the synthetic month. It can be repeated or interrupted, since a file is saved once."""
    sample_path = SAMPLES_DIRECTORY / DEFAULT_SOURCE / CONTRACT_FILE_NAME
    first_rule_set = ContractFile.from_path(sample_path).load()
    price_book = PriceBook.from_rule_set(first_rule_set, LEARNED_PRICES_SCHEMA.to_frame())
    first_prices = dict(price_book.baseline.periods["product", "reference_price"].iter_rows())
    # The sample's history supplies the prices. Its stores would be reported missing every day.
    first_rule_set = replace(first_rule_set, history=HistoryCounts(first_rule_set.history.sales))

    product, price = next(iter(first_prices.items()))
    new_price = round(price * _PRICE_INCREASE_FACTOR, 2)
    approval = {"product": product, "price": new_price, "since": _PRICE_CHANGE_DAY}
    later_contract = with_prices(first_rule_set.contract, approvals=[approval])
    later_rule_set = replace(first_rule_set, contract=later_contract)

    run_store = RunStore(get_demo_home())
    for day_number, day in enumerate(_DAYS, 1):
        rule_set = first_rule_set
        prices = first_prices
        if day >= _PRICE_CHANGE_DAY:
            rule_set = later_rule_set
            prices = first_prices | {product: new_price}
        lines = [",".join(rule_set.contract.columns), *_generate_lines(day, prices), ""]
        file = InputFile(f"synthetic_{day}.csv", "\n".join(lines).encode())
        arrival_time = datetime.combine(day + timedelta(days=1), _ARRIVAL_TIME, UTC)
        options = CheckOptions(rule_set, arrival_time)
        list(check_files([file], options, run_store, OutputOptions(save=True)))
        progress(day_number / len(_DAYS))


def _generate_lines(day: date, prices: dict[str, float]) -> list[str]:
    """Return one day's CSV lines.

    Station starts with many failures and improves. Park misses two days. Market's till stops
    early once.
    """
    generator = random.Random(day.toordinal())
    lines: list[str] = []
    for store, usual_count in _USUAL_SALE_COUNTS.items():
        if store == "Park" and day.day in (11, 27):
            continue
        failure_rate = _USUAL_FAILURE_RATE
        if store == "Station":
            failure_rate = max(0.03, 0.3 - 0.01 * day.day)
        sale_count = round(usual_count * generator.uniform(0.85, 1.15))
        sent_count = sale_count // 3 if (store, day.day) == ("Market", 20) else sale_count
        for number in range(sent_count):
            product = generator.choice(list(prices))
            elapsed = timedelta(minutes=_OPEN_MINUTES * number // sale_count)
            cells = [
                f"{store}-{day:%m%d}-{number:03}",
                store,
                product,
                str(generator.randint(1, 4)),
                f"{prices[product]:.2f}",
                str(datetime.combine(day, _OPENING_TIME) + elapsed),
            ]
            rows = (
                _inject_failure(cells, generator) if generator.random() < failure_rate else [cells]
            )
            lines += map(",".join, rows)
    return lines


def _inject_failure(cells: list[str], generator: random.Random) -> list[list[str]]:
    """Return the sale `cells` with one wrong cell, or sent twice."""
    order, store, product, quantity, price, sold_at = cells
    resent_at = str(datetime.fromisoformat(sold_at) + timedelta(minutes=9))
    shifted_price = f"{float(price) * generator.choice((10, 0.1)):.2f}"
    variants = [
        [[order, store, "UNLISTED", quantity, price, sold_at]],
        [[order, store, product, "-1", price, sold_at]],
        [[order, store, product, quantity, "", sold_at]],
        [[order, store, product, quantity, shifted_price, sold_at]],
        [cells, [order, store, product, quantity, price, resent_at]],
    ]
    return generator.choices(variants, weights=(1, 1, 2, 2, 1))[0]
