import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def no_compute():
    """Give a context in which computing anything fails the test."""

    def refuse(*_, **__):
        raise AssertionError("a hidden compute")

    return lambda: dask.config.set(scheduler=refuse)
