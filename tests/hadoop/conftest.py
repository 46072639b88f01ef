import contextlib

import pytest

from tests.hadoop.fetch import HERE, Unavailable, jars_of, spark
from tests.hadoop.jvm import Jvm
from tests.hadoop.managers import HadoopHost


@pytest.fixture(scope="session")
def jvm(request, tmp_path_factory):
    try:
        return Jvm.prepare(tmp_path_factory.mktemp("jvm"), fetch=request.config.getoption("--all"))
    except Unavailable as why:
        pytest.skip(str(why))


@pytest.fixture(scope="session")
def node_jars(request):
    """The jars of a Hadoop node, for stock_node.Installation."""
    try:
        return jars_of(HERE / "node-pom.xml", fetch=request.config.getoption("--all"))
    except Unavailable as why:
        pytest.skip(str(why))


@pytest.fixture(scope="module")
def hadoop(jvm, tmp_path_factory):
    """A JVM that starts a fresh Hadoop RM for each test that asks."""
    with contextlib.closing(HadoopHost(jvm, tmp_path_factory.mktemp("hadoop"))) as host:
        yield host


@pytest.fixture(scope="session")
def spark_home(request):
    try:
        return spark(fetch=request.config.getoption("--all"))
    except Unavailable as why:
        pytest.skip(str(why))
