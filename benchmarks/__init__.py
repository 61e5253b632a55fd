"""Times the product beside other tools, on generated files whose faults are known."""

from pathlib import Path

WORK_DIRECTORY = Path(__file__).parent / ".work"
