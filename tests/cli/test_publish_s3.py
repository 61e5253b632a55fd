"""`publish` to an S3 server on loopback. It needs SeaweedFS's `weed` on the PATH."""

import json
import os
import shutil
import subprocess

import polars as pl
import pytest
from pyarrow.fs import S3FileSystem

from tests.browser.driver import find_free_port, run_server_process
from tests.sales import COMMAND, S04, make_sale, run_cli_subprocess

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="It needs SeaweedFS on the PATH.")
ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    """Start a server that has the bucket `lake`, and return its URL."""
    directory = tmp_path_factory.mktemp("s3")
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{server}.{port}": find_free_port()
        for server in ("master", "volume", "filer", "s3")
        for port in ("port", "port.grpc")
    }
    command = ["weed", "server", "-ip=127.0.0.1", "-master.telemetry=false", f"-dir={directory}"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16"]
    command += ["-volume.max=30", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with run_server_process(command, ports["s3.port"], directory / "log", cwd=directory):
        url = f"http://127.0.0.1:{ports['s3.port']}"
        open_file_system(url).create_dir("lake")
        yield url


def open_file_system(endpoint):
    return S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        region="us-east-1",
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    )


@pytest.fixture(autouse=True)
def settings(endpoint, monkeypatch, shop):
    """Save the S04 sample, and point every S3 client at the test's server and nowhere else."""
    shop.save(S04)
    variables = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


def test_two_publishes_at_once_leave_each_row_once(shop, settings):
    for order_id in ("A", "B"):
        shop.save(f"{order_id}.csv", [make_sale(order_id, store_id=order_id)])
        command = [*COMMAND, "publish", "s3://lake/sales", "--json"]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        outcomes = [json.loads(process.communicate()[0]) for process in processes]
        assert sorted(outcome["days_written"] for outcome in outcomes) == [[], ["2026-08-14"]]
    rows = pl.read_delta("s3://lake/sales", storage_options=settings)
    assert sorted(rows["order_id"]) == shop.list_order_ids()
    assert rows.height == 9


def test_a_prefix_with_other_objects_is_refused(endpoint):
    with open_file_system(endpoint).open_output_stream("lake/reports/august.txt") as stream:
        stream.write(b"keep")
    process = run_cli_subprocess("publish", "s3://lake/reports")
    assert (process.returncode, "august.txt" in process.stderr) == (2, True)


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_rejected_credential_is_not_printed(name):
    process = run_cli_subprocess("publish", "s3://lake/denied", env=os.environ | {name: "s3cret"})
    assert (process.returncode, "was not published" in process.stderr) == (4, True)
    for credential in ("s3cret", ACCESS_KEY, SECRET_KEY):
        assert credential not in process.stdout + process.stderr
