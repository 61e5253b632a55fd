"""Times the dashboard's actions in a real browser, on large inputs and on the 12-row sample."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import Error, Page, expect, sync_playwright

from benchmarks.datasets import Dataset
from benchmarks.jobs import HOME_VARIABLE, PRODUCT_COMMAND
from benchmarks.results import Result
from benchmarks.timing import BenchmarkError

_SAMPLE_PATH = Path(__file__).parents[1] / "data" / "kiosko" / "orders_2026-08-14.csv"
# The last page has the tolerance control, so that the next round can start there.
_UPLOAD_PAGES = ("Scorecard", "Retransmissions", "Profile", "Prices")
_SAVED_RUN_PAGES = (
    "Review",
    "Profile",
    "Prices",
    "Retransmissions",
    "History",
    "Reconciliation",
    "Contract",
    "Scorecard",
)
_TIMEOUT_MS = 300_000

ActionTimes = dict[str, float]
"""The seconds that each action took in one round."""

# The page measures from the last key or click to the first frame after the script has run.
_START_TIMER_SCRIPT = """() => {
    const app = document.querySelector('[data-testid=stApp]');
    let start;
    window.elapsed = null;
    for (const input of ['keydown', 'pointerdown'])
        addEventListener(input, () => { start = performance.now(); }, true);
    const observer = new MutationObserver(() => {
        if (app.dataset.testScriptState !== 'notRunning') return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => {
            window.elapsed = (performance.now() - start) / 1000;
        }));
    });
    observer.observe(app, {attributeFilter: ['data-test-script-state']});
}"""


def compare_uploads(datasets: list[Dataset], round_count: int) -> Iterator[Result]:
    """Compare each action on each of `datasets` with the same action on the sample."""
    # Each file has its own server, so that one cannot evict another from the cache.
    with (
        TemporaryDirectory() as home,
        _open_dashboards([Path(home)] * (len(datasets) + 1)) as pages,
    ):
        for page, dataset in zip(pages, (None, *datasets), strict=True):
            _upload_dataset(page, dataset)
        # No tolerance is tried twice, so no result is already cached.
        rounds = [
            [_time_upload_actions(page, tolerance_percent=51 + index) for page in pages]
            for index in range(round_count + 1)
        ]
    sample_rounds, *dataset_rounds = map(list, zip(*rounds, strict=True))
    for dataset, large_rounds in zip(datasets, dataset_rounds, strict=True):
        description = f"{dataset.row_count:,} rows / 12 rows"
        yield from _compare_rounds(description, large_rounds, sample_rounds, at_most=1.5)


def compare_saved_homes(home: Path, round_count: int) -> Iterator[Result]:
    """Compare the pages of the home directory `home` with those of one that has only the sample."""
    with TemporaryDirectory() as sample_home:
        subprocess.run(
            [PRODUCT_COMMAND, "check", _SAMPLE_PATH, "--save"],
            env=os.environ | {HOME_VARIABLE: sample_home},
            capture_output=True,
        )
        with _open_dashboards([Path(sample_home), home]) as pages:
            rounds = [list(map(_time_saved_run_actions, pages)) for _ in range(round_count + 1)]
    sample_rounds, large_rounds = map(list, zip(*rounds, strict=True))
    yield from _compare_rounds("a year / the sample", large_rounds, sample_rounds, at_most=2)


def _compare_rounds(
    description: str,
    large_rounds: list[ActionTimes],
    sample_rounds: list[ActionTimes],
    *,
    at_most: float,
) -> Iterator[Result]:
    """Yield a ratio for each action. The first round fills the caches and is reported apart."""
    for action, first_seconds in large_rounds[0].items():
        large_seconds = median(times[action] for times in large_rounds[1:])
        sample_seconds = median(times[action] for times in sample_rounds[1:])
        measurements = (
            f"{large_seconds:.2f} s; {sample_seconds:.2f} s; first time {first_seconds:.2f} s"
        )
        ratio = large_seconds / sample_seconds
        yield Result(f"{action}, {description}", ratio, measurements, at_most=at_most)


@contextmanager
def _open_dashboards(homes: list[Path]) -> Iterator[list[Page]]:
    with ExitStack() as stack:
        chromium = stack.enter_context(sync_playwright()).chromium
        browser = stack.enter_context(chromium.launch(executable_path=shutil.which("chromium")))
        pages = [browser.new_page(viewport={"width": 1440, "height": 1000}) for _ in homes]
        try:
            for page, home in zip(pages, homes, strict=True):
                page.set_default_timeout(_TIMEOUT_MS)
                page.goto(stack.enter_context(_run_server(home)))
                _wait_for_scorecard(page)
            yield pages
        except (Error, AssertionError) as error:
            raise BenchmarkError(f"the dashboard did not show what it should: {error}") from error


@contextmanager
def _run_server(home: Path) -> Iterator[str]:
    """Start the dashboard on a free loopback port, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {HOME_VARIABLE: str(home), "STREAMLIT_SERVER_HEADLESS": "true"}
    command: list[str | Path] = [PRODUCT_COMMAND, "app", "--port", str(port)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            while not _is_listening(port):
                if process.poll() is not None:
                    raise BenchmarkError(f"the dashboard exited {process.returncode}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def _upload_dataset(page: Page, dataset: Dataset | None) -> None:
    """Upload a generated day with its products and history, or else the sample."""
    if dataset:
        page.get_by_text("Contract, history and references").click()
        _upload_file(page, "Trusted history", dataset.history_path)
        _upload_file(page, "Reference tables", dataset.products_path)
        _upload_file(page, "Drop a day's sales", dataset.orders_path)
        _wait_for_text(page, f"{dataset.expected_counts['accepted']:,} of {dataset.row_count:,}")
    else:
        _upload_file(page, "Drop a day's sales", _SAMPLE_PATH)
        _wait_for_text(page, "7 of 12")
    _time_page_switch(page, _UPLOAD_PAGES[-1])


def _upload_file(page: Page, uploader_label: str, path: Path) -> None:
    uploader = page.get_by_test_id("stFileUploader").filter(has_text=uploader_label)
    uploader.locator("input[type=file]").set_input_files(path)
    _wait_for_text(page, f"✓ {path.name}")


def _wait_for_text(page: Page, text: str) -> None:
    page.get_by_text(text).first.wait_for()
    page.locator("[data-test-script-state=notRunning]").wait_for()


def _wait_for_scorecard(page: Page) -> None:
    _wait_for_text(page, "Completeness")


def _time_upload_actions(page: Page, tolerance_percent: int) -> ActionTimes:
    tolerance_input = page.get_by_label("Exact (%)", exact=True)
    tolerance_input.fill(str(tolerance_percent))
    times = {"moving the tolerance": _time_action(page, lambda: tolerance_input.press("Enter"))}
    expect(page.get_by_role("heading", name=f" {tolerance_percent}%")).to_be_visible()
    times |= {f"opening {title}": _time_page_switch(page, title) for title in _UPLOAD_PAGES}
    progress = ", ".join(f"{action} {seconds:.2f} s" for action, seconds in times.items())
    print(f"  {progress}", file=sys.stderr)
    return times


def _time_saved_run_actions(page: Page) -> ActionTimes:
    """Time the first page load of a new user, and then each page, ending on the home page."""
    start_time = time.perf_counter()
    page.reload()
    _wait_for_scorecard(page)
    times = {"loading the home page": time.perf_counter() - start_time}
    times |= {f"opening {title}": _time_page_switch(page, title) for title in _SAVED_RUN_PAGES}
    return times


def _time_page_switch(page: Page, title: str) -> float:
    link = page.get_by_test_id("stTopNavLink").filter(has_text=title).last
    seconds = _time_action(page, link.click)
    expect(page.get_by_role("heading", level=1)).to_have_text(title)
    return seconds


def _time_action(page: Page, action: Callable[[], None]) -> float:
    page.evaluate(_START_TIMER_SCRIPT)
    action()
    seconds = page.wait_for_function("window.elapsed", polling=50).json_value()
    expect(page.get_by_test_id("stException")).to_have_count(0)
    return float(seconds)
