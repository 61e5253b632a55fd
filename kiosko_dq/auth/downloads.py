"""Builds a download when its button is clicked, and serves it only to the user who saw the button.

Streamlit's own media store is shared by all users and names a large file by three samples of its
bytes, so two different files could get the same URL. Nothing is served from that store.
"""

import asyncio
import logging
import mimetypes
import secrets
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from starlette.requests import HTTPConnection
from starlette.responses import Response
from streamlit import runtime

from kiosko_dq.auth import notices
from kiosko_dq.auth.sessions import User
from kiosko_dq.errors import KioskoError

# Streamlit's front end prepends the base path only to URLs that have this prefix.
DOWNLOAD_PATH_PREFIX = "/media/"
# The browser fetches the file immediately, but twice, so the first request cannot remove it.
_DOWNLOAD_TTL_SECONDS = 60
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeferredDownload:
    """The callable that is passed to `st.download_button` as its data."""

    owner: User
    file_name: str
    build_content: Callable[[], bytes | str]

    def __call__(self) -> bytes:
        content = self.build_content()
        return content.encode() if isinstance(content, str) else content


@dataclass(frozen=True)
class _PreparedFile:
    owner: User
    file_name: str
    content: bytes


class DownloadStore:
    """Holds the files that were built in the last minute, each under a random URL path."""

    def __init__(self) -> None:
        self._files_by_path: dict[str, _PreparedFile] = {}

    async def prepare(self, file_id: str, user: User) -> str:
        """Build the file of the download button `file_id`, and return its URL path."""
        # Streamlit keeps the callables while their buttons are shown, but has no public accessor.
        entry = runtime.get_instance().media_file_mgr._deferred_callables.get(file_id)
        download = entry["callable"] if entry else None
        if not isinstance(download, DeferredDownload) or download.owner != user:
            raise KioskoError("This download is no longer available. Reload the page.")
        content = await asyncio.to_thread(_build_content, download)
        path = DOWNLOAD_PATH_PREFIX + secrets.token_urlsafe()
        self._files_by_path[path] = _PreparedFile(user, download.file_name, content)
        asyncio.get_running_loop().call_later(_DOWNLOAD_TTL_SECONDS, self._files_by_path.pop, path)
        return path

    def build_response(self, request: HTTPConnection, path: str, user: User) -> Response:
        """Return the file at `path` as an attachment, if it was prepared for `user`."""
        file = self._files_by_path.get(path)
        if file is None:
            return notices.DOWNLOAD_EXPIRED.to_response(request)
        if file.owner != user:
            return notices.FORBIDDEN.to_response(request)
        disposition = f"attachment; filename*=utf-8''{quote(file.file_name, safe='')}"
        headers = notices.PRIVATE_HEADERS | {"Content-Disposition": disposition}
        media_type = mimetypes.guess_type(file.file_name)[0] or "application/octet-stream"
        return Response(file.content, headers=headers, media_type=media_type)


def build_disk_error(summary: str, error: OSError) -> KioskoError:
    """Return the error to show when the temporary directory cannot be written."""
    return KioskoError(
        f"{summary}: {error.strerror or error}. "
        "The server needs free space in its temporary directory (TMPDIR)."
    )


def _build_content(download: DeferredDownload) -> bytes:
    """Return the content of `download`. Any failure becomes a KioskoError that is safe to show."""
    try:
        return download()
    except KioskoError:
        raise
    except Exception as error:
        # XlsxWriter wraps the OSError in an exception of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if isinstance(cause, OSError):
            # This closes the half-written workbook. The garbage collector would print a traceback.
            traceback.clear_frames(cause.__traceback__)
            raise build_disk_error("The download cannot be made", cause) from None
        _logger.exception("The download %r could not be built.", download.file_name)
        raise KioskoError("The download cannot be made. The server's log says why.") from None
