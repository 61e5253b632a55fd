"""A client that speaks Streamlit's WebSocket protocol, which is much cheaper than a browser."""

from contextlib import ExitStack

import httpx2
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from tests.browser.driver import SALES_UPLOADER, TIMEOUT_SECONDS


class ProtocolClient(httpx2.Client):
    """One browser: its cookies, and the WebSockets of its tabs."""

    def __init__(self, url):
        super().__init__(base_url=url, follow_redirects=True, timeout=TIMEOUT_SECONDS)
        self.url = url
        self.websockets = ExitStack()
        self.get("/_stcore/health")
        self.headers["X-Xsrftoken"] = self.cookies["_streamlit_xsrf"]

    def open_tab(self, resume_session_id=""):
        cookies = "; ".join(f"{cookie.name}={cookie.value}" for cookie in self.cookies.jar)
        connection = connect(
            f"{self.url.replace('http', 'ws', 1)}/_stcore/stream",
            additional_headers={
                "Cookie": cookies,
                "Origin": self.url.removesuffix(self.base_url.path[:-1]),
            },
            subprotocols=["streamlit", "no-token", *filter(None, [resume_session_id])],
            max_size=None,
            max_queue=None,
            proxy=None,
        )
        return ProtocolTab(self, self.websockets.enter_context(connection)).run_script()

    def close(self):
        self.websockets.close()
        super().close()


class ProtocolTab:
    """One Streamlit session, with the elements of its latest script run."""

    def __init__(self, client, websocket):
        self.client = client
        self.websocket = websocket
        self.elements = []
        self.session_id = None

    def send_message(self, **fields):
        self.websocket.send(BackMsg(**fields).SerializeToString())

    def receive_message(self):
        return ForwardMsg.FromString(self.websocket.recv(TIMEOUT_SECONDS))

    def wait_for_message(self, message_type):
        while (message := self.receive_message()).WhichOneof("type") != message_type:
            pass
        return getattr(message, message_type)

    def run_script(self, *widget_states):
        self.send_message(rerun_script={"widget_states": {"widgets": widget_states}})
        while True:
            message = self.receive_message()
            if message.HasField("new_session"):
                self.session_id = message.new_session.initialize.session_id
                self.elements = []
            elif message.delta.HasField("new_element"):
                self.elements.append(message.delta.new_element)
            elif message.HasField("script_finished") and not message.script_finished:
                assert not self.list_elements("exception")
                return self

    def list_elements(self, kind):
        return [getattr(element, kind) for element in self.elements if element.HasField(kind)]

    def find_element(self, kind, name):
        """Return the first element whose id contains `name`, or whose label is `name`."""
        elements = self.list_elements(kind)
        return next(element for element in elements if name in element.id or name == element.label)

    @property
    def text(self):
        kinds = ("heading", "markdown", "text", "alert")
        return "\n".join(element.body for kind in kinds for element in self.list_elements(kind))

    def request_upload_urls(self):
        request = {"file_names": ["day.csv"], "session_id": self.session_id}
        self.send_message(file_urls_request=request)
        return self.wait_for_message("file_urls_response").file_urls[0]

    def upload(self, text):
        urls = self.request_upload_urls()
        self.client.put(urls.upload_url, files={"file": ("day.csv", text)}).raise_for_status()
        file_info = {"name": "day.csv", "file_id": urls.file_id, "file_urls": urls}
        uploader_id = self.find_element("file_uploader", SALES_UPLOADER).id
        uploader_state = {"uploaded_file_info": [file_info]}
        return self.run_script({"id": uploader_id, "file_uploader_state_value": uploader_state})

    def request_download(self, button):
        """Click a download button, which may belong to another tab, and return the response."""
        deferred_file = {"file_id": button.deferred_file_id}
        request = {"session_id": self.session_id, "deferred_file": deferred_file}
        self.send_message(backend_operation_request=request)
        return self.wait_for_message("backend_operation_response")

    def get_download_url(self, name):
        response = self.request_download(self.find_element("download_button", name))
        assert response.error_msg == ""
        return response.deferred_file.url
