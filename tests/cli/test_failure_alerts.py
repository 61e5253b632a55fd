"""A command that cannot run sends one alert, whatever stopped it."""

import json
import os

import pytest

from tests.sales import S04, run_cli, run_cli_subprocess


def get_only_alert(messages):
    (message,) = messages
    alert = json.loads(message)
    return alert["title"], alert["message"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["check", S04, "--contract", "nobody"], "nobody"),
        (["check", S04, "--no-such-option"], "An option or an argument is invalid"),
        (["check", S04, "--tolerance", "half"], "An option or an argument is invalid"),
        (["day", "--contract", "nobody"], "nobody"),
    ],
)
def test_a_wrong_contract_or_option_sends_an_alert(alert_server, arguments, reason):
    address, messages = alert_server
    process = run_cli(*arguments, "--notify", address)
    title, body = get_only_alert(messages)
    assert (process.returncode, title) == (2, f"Kiosko DQ: {arguments[0]} failed")
    assert reason in body
    assert "s3cret" not in body + process.stderr


def test_an_unusable_temporary_directory_sends_an_alert(alert_server, tmp_path):
    address, messages = alert_server
    variables = {"TMPDIR": str(tmp_path / "absent"), "KIOSKO_DQ_NOTIFY": address}
    assert run_cli_subprocess("check", S04, env=os.environ | variables).returncode == 4
    assert "TMPDIR" in get_only_alert(messages)[1]


def test_an_unusable_home_directory_sends_an_alert(alert_server, home):
    address, messages = alert_server
    home.write_text("a file, not a directory")
    assert run_cli("check", S04, "--save", "--notify", address).returncode in (2, 4)
    assert str(home) in get_only_alert(messages)[1]


def test_a_crash_sends_an_alert_without_its_text(alert_server, monkeypatch):
    address, messages = alert_server

    def crash(paths):
        raise KeyError("ORD-9501")

    monkeypatch.setattr("kiosko_dq.cli.check.find_input_files", crash)
    with pytest.raises(KeyError):
        run_cli("check", S04, "--notify", address)
    _, body = get_only_alert(messages)
    assert "crashed with KeyError" in body
    assert "ORD-9501" not in body


def test_a_command_that_has_no_alerts_ignores_the_variable(alert_server, monkeypatch):
    address, messages = alert_server
    monkeypatch.setenv("KIOSKO_DQ_NOTIFY", address)
    assert run_cli("report", "no-such-run").returncode == 2
    assert messages == []
