import pytest_twisted

from tests.nm.support import Cluster


@pytest_twisted.async_yield_fixture()
async def bench(tmp_path):
    """Nothing is started yet."""
    cluster = Cluster(tmp_path)
    yield cluster
    await cluster.close()


@pytest_twisted.async_fixture()
async def am(bench):
    return await bench.start()
