"""The `app` command."""

from typing import Annotated

from typer import Option
lazy from streamlit.web.cli import main as streamlit

lazy from kiosko_dq.files.directories import DASHBOARD_DIRECTORY


def serve_dashboard(
    port: Annotated[int, Option(min=1, max=65_535, help="The port to listen on.")] = 8501,
    address: Annotated[
        str | None, Option(help="The address to listen on. Beyond loopback needs sign-in.")
    ] = None,
    host: Annotated[
        list[str] | None, Option(help="A name by which others reach it. Needs sign-in.")
    ] = None,
) -> None:
    """Open the dashboard."""
    server_options = ["--server.port", str(port)]
    if address:
        server_options += ["--server.address", address]
    if host:
        for host_name in ["localhost", *host]:
            server_options += ["--server.allowedHosts", host_name]
    streamlit(["run", str(DASHBOARD_DIRECTORY / "app.py"), *server_options], prog_name="streamlit")
