"""The WebSocket of one browser tab.

Every click, dialog and download request travels on it, so closing it ends the tab's access.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from google.protobuf.message import DecodeError
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import Message, Receive, Send
from streamlit.proto.AuthRedirect_pb2 import AuthRedirect
from streamlit.proto.BackMsg_pb2 import BackendOperationRequest, BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.runtime.runtime_util import serialize_forward_msg

from kiosko_dq.auth.downloads import DownloadStore
from kiosko_dq.auth.sessions import User
from kiosko_dq.errors import KioskoError

# An idle tab sends nothing, so its user's access is checked on a timer.
_ACCESS_CHECK_INTERVAL_SECONDS = 1.0
# The tab that signed out is navigating to another page, and an immediate reload would cancel that.
_RELOAD_DELAY_SECONDS = 1.0


class AuthenticatedWebSocket:
    """Relays messages between a tab and Streamlit while `authenticate` still returns `user`."""

    def __init__(
        self,
        receive: Receive,
        send: Send,
        *,
        user: User,
        authenticate: Callable[[], object],
        download_store: DownloadStore,
    ) -> None:
        self._receive = receive
        self._send = send
        self._user = user
        self._authenticate = authenticate
        self._download_store = download_store
        self._was_revoked = False
        self._download_tasks: set[asyncio.Task[None]] = set()

    async def receive(self) -> Message:
        """Return the tab's next message for Streamlit. Download requests are answered here."""
        while True:
            message = await self._poll_message()
            if message and message["type"] != "websocket.receive":
                return message
            if self._is_revoked():
                await self._reload_tab()
                return {"type": "websocket.disconnect", "code": WS_1008_POLICY_VIOLATION}
            if message is None:
                continue
            download_request = _parse_download_request(message)
            if download_request is None:
                return message
            task = asyncio.create_task(self._answer_download_request(download_request))
            self._download_tasks.add(task)
            task.add_done_callback(self._download_tasks.discard)

    async def send(self, message: Message) -> None:
        """Pass Streamlit's `message` to the tab, unless it holds data and access has ended."""
        if message["type"] != "websocket.send" or not self._is_revoked():
            await self._send(message)

    async def _poll_message(self) -> Message | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_ACCESS_CHECK_INTERVAL_SECONDS):
                return await self._receive()
        return None

    def _is_revoked(self) -> bool:
        self._was_revoked = self._was_revoked or self._authenticate() != self._user
        return self._was_revoked

    async def _answer_download_request(self, request: BackendOperationRequest) -> None:
        message = ForwardMsg()
        response = message.backend_operation_response
        response.request_id = request.request_id
        try:
            file_id = request.deferred_file.file_id
            response.deferred_file.url = await self._download_store.prepare(file_id, self._user)
        except KioskoError as error:
            response.error_msg = str(error)
        if not self._is_revoked():
            await self._send_if_open(_to_asgi_message(message))

    async def _reload_tab(self) -> None:
        """Take the data off the screen. A redirect to an empty URL reloads the tab's own URL."""
        await asyncio.sleep(_RELOAD_DELAY_SECONDS)
        await self._send_if_open(_to_asgi_message(ForwardMsg(auth_redirect=AuthRedirect(url=""))))
        await self._send_if_open({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})

    async def _send_if_open(self, message: Message) -> None:
        with suppress(OSError, RuntimeError):
            await self._send(message)


def _to_asgi_message(message: ForwardMsg) -> Message:
    return {"type": "websocket.send", "bytes": serialize_forward_msg(message)}


def _parse_download_request(message: Message) -> BackendOperationRequest | None:
    try:
        request = BackMsg.FromString(message.get("bytes") or b"").backend_operation_request
    except DecodeError:
        return None
    return request if request.HasField("deferred_file") else None
