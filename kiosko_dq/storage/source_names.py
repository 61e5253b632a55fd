"""Maps the former names of sources to their current names, since saved runs are immutable."""

import json
from pathlib import Path

from kiosko_dq.errors import StorageError
from kiosko_dq.storage.file_changes import FileChanges

_RENAMES_FILE_NAME = "renamed.json"


def read_former_names(home: Path) -> dict[str, str]:
    """Return the current name for each former name."""
    path = home / _RENAMES_FILE_NAME
    try:
        entries = json.loads(path.read_bytes())
        return {str(former): str(current) for former, current in entries.items()}
    except FileNotFoundError, NotADirectoryError:
        return {}
    except (OSError, ValueError, AttributeError) as error:
        raise StorageError(f"The sources' names in {path} cannot be read.") from error


def resolve_source_name(home: Path, name: str) -> str:
    """Return the current name of the source that is or was called `name`."""
    return read_former_names(home).get(name, name)


def list_source_names(home: Path, name: str) -> list[str]:
    """Return the current name of the source `name`, followed by its former names."""
    current_names = read_former_names(home)
    name = current_names.get(name, name)
    return [name, *(former for former, current in current_names.items() if current == name)]


def stage_rename(
    file_changes: FileChanges, home: Path, old_name: str, new_name: str | None
) -> None:
    """Point every name of the source `old_name` at `new_name`. With None, release them all."""
    current_names = read_former_names(home)
    for name in list_source_names(home, old_name):
        current_names.pop(name, None)
        if new_name and name != new_name:
            current_names[name] = new_name
    file_changes.stage_file(home / _RENAMES_FILE_NAME, json.dumps(current_names, indent=1).encode())
