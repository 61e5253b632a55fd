"""A worker on another release is refused. The cluster is real, and on loopback."""

import sys

import pytest
from distributed import Client, LocalCluster

from kiosko_dq.errors import ClusterError
from kiosko_dq.services.cluster import map_on_cluster


def test_a_worker_on_another_release_is_refused_before_any_task():
    def pretend_old_release():
        __import__("kiosko_dq")
        sys.modules["kiosko_dq"].__version__ = "0.0.1"

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **settings) as cluster, Client(cluster) as client:
        address = cluster.scheduler_address
        assert list(map_on_cluster(pow, [2, 3], 2, address, pytest.fail)) == [4, 9]
        client.run(pretend_old_release)
        with pytest.raises(ClusterError, match=r"has kiosko_dq 0\.0\.1, and this command has"):
            next(map_on_cluster(pow, [2, 3], 2, address, pytest.fail))
