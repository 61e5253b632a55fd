"""A separate virtual environment for each peer, created on first use."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import WORK_DIRECTORY
from benchmarks.timing import BenchmarkError

# The first requirement is the peer itself. The others are what it needs to run.
_REQUIREMENTS = {
    "pandera": ["pandera", "polars"],
    "pointblank": ["pointblank", "polars", "importlib_resources"],
    "dataframely": ["dataframely"],
    "soda": ["soda-core", "soda-duckdb"],
    "ydata": ["fg-data-profiling", "setuptools<81"],
}
# Soda pins a DuckDB that has no wheel for Python 3.15, and fg-data-profiling does not support it.
_INTERPRETERS = {"soda": "python3.14", "ydata": "python3.14"}


def get_peer_python(peer: str) -> Path:
    """Return the interpreter of the environment of `peer`, which is installed if it is missing."""
    directory = WORK_DIRECTORY / "venvs" / peer
    python = directory / "bin" / "python"
    completion_marker = directory / "finished"
    if not completion_marker.exists():
        print(f"Installing {peer}", file=sys.stderr)
        interpreter = _INTERPRETERS.get(peer, sys.executable)
        if not shutil.which(interpreter):
            raise BenchmarkError(f"{_REQUIREMENTS[peer][0]} needs {interpreter} on the PATH")
        subprocess.run([interpreter, "-m", "venv", "--clear", directory], check=True)
        # Without bytecode, a peer's time would include compiling its own source.
        options = ["--quiet", "--compile", "--disable-pip-version-check"]
        subprocess.run([python, "-m", "pip", "install", *options, *_REQUIREMENTS[peer]], check=True)
        completion_marker.touch()
    return python


def get_peer_release(peer: str) -> str:
    """Return the package name and installed version of `peer`, such as `pandera 0.37.1`."""
    package = _REQUIREMENTS[peer][0]
    script = f"import importlib.metadata as m; print(m.version({package!r}))"
    version = subprocess.check_output([get_peer_python(peer), "-c", script], text=True)
    return f"{package} {version.strip()}"
