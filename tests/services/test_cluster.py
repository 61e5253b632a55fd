"""Real schedulers and workers, on loopback."""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
from distributed import Client, LocalCluster

from kiosko_dq.errors import ClusterError, ContractError
from kiosko_dq.services.cluster import map_on_cluster
from tests.sales import COMMAND, NEXT_MORNING, make_sale, make_sales, run_cli_json, write_csv


@pytest.fixture(autouse=True)
def collect_clients():
    """Dask deadlocks if a client that failed to connect is collected while another starts."""
    yield
    gc.collect()


@pytest.fixture
def inbox(tmp_path):
    for index in range(16):
        rows = [
            *make_sales(40, f"F{index}-"),
            make_sale(f"F{index // 2}-0"),
            make_sale(f"X{index}", unit_price="60"),
        ]
        write_csv(tmp_path / "night" / f"{index:02}.csv", rows)
    (tmp_path / "night" / "08b.csv").write_bytes(b"")
    return tmp_path / "night"


def test_a_cluster_gives_the_local_results_even_if_a_worker_is_killed(inbox):
    options = ["check", str(inbox), "--as-of", NEXT_MORNING]
    local = run_cli_json(*options)
    assert [summary["quarantined"] for summary in local] == [2] * 9 + [0] + [2] * 7
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        workers = list(client.run(lambda: psutil.Process().pid).values())
        command = [*COMMAND, *options, "--json", "--scheduler", cluster.scheduler_address]
        for killed_workers in ([], workers[:1]):
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as check:
                lines = [check.stdout.readline()]
                for worker in killed_workers:
                    psutil.Process(worker).kill()
                lines += check.stdout.readlines()
            assert list(map(json.loads, lines)) == local
            assert check.returncode == 4


@pytest.fixture
def address(monkeypatch):
    monkeypatch.setattr("kiosko_dq.services.cluster.CLUSTER_TIMEOUT_SECONDS", 1.5)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def start_cluster(**settings):
    settings |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster:
        yield cluster


def double_on_cluster(address, count=50):
    def run_task(number, factor):
        time.sleep(0.05)
        return number * factor

    return map_on_cluster(run_task, range(count), 2, address, on_worker_death=pytest.fail)


def test_a_scheduler_that_is_not_there_exits_4(address, inbox):
    script = (
        "from kiosko_dq import cli; from kiosko_dq.services import cluster; "
        "cluster.CLUSTER_TIMEOUT_SECONDS = 0.2; cli.main()"
    )
    command = [sys.executable, "-c", script, "check", inbox, "--save", "--scheduler", address]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 4
    unchecked = "17 files were not checked."
    assert process.stderr == f"The Dask scheduler at {address} does not answer. {unchecked}\n"


def test_what_is_no_address_is_a_wrong_option():
    with pytest.raises(ContractError, match="tcp://HOST:PORT"):
        next(double_on_cluster("carrier-pigeon://127.0.0.1"))


@pytest.mark.usefixtures("address")
def test_a_cluster_that_loses_its_workers_or_has_none_raises_an_error():
    with start_cluster(processes=False) as cluster:
        results = double_on_cluster(cluster.scheduler_address)
        assert [next(results), next(results)] == [0, 2]
        cluster.scale(0)
        for iterator in (results, double_on_cluster(cluster.scheduler_address)):
            with pytest.raises(ClusterError, match="no worker"):
                list(iterator)


def test_only_the_item_that_kills_its_workers_is_lost_and_an_error_is_propagated():
    def run_task(item, shared):
        if item == "fatal":
            os._exit(1)
        if item == "wrong":
            raise OSError(shared)
        return item

    with start_cluster(scheduler_kwargs={"allowed_failures": 0}) as cluster:
        address = cluster.scheduler_address
        assert list(map_on_cluster(run_task, ["fatal"], "", address, str.upper)) == ["FATAL"]
        with pytest.raises(OSError, match="its own"):
            list(map_on_cluster(run_task, ["valid", "wrong"], "its own", address, str.upper))


@pytest.mark.skipif(os.name != "posix", reason="It sends signals.")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGSTOP"])
def test_a_scheduler_that_dies_or_freezes_raises_an_error(address, signal_name):
    script = (
        "import distributed, time; cluster = distributed.LocalCluster(n_workers=1, "
        "threads_per_worker=1, processes=False, protocol='tcp', host='127.0.0.1', "
        "dashboard_address='127.0.0.1:0'); print(cluster.scheduler_address); time.sleep(120)"
    )
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as cluster:
        try:
            results = double_on_cluster(cluster.stdout.readline().decode().strip())
            assert next(results) == 0
            cluster.send_signal(getattr(signal, signal_name))
            with pytest.raises(ClusterError, match="does not answer"):
                list(results)
        finally:
            cluster.kill()
