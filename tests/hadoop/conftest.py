import contextlib
import sys

import pytest

from tests.hadoop.jvm import CACHE, HERE, Jvm, Unavailable, build_once, jars_of, run
from tests.hadoop.managers import HadoopHost

SPARK_VERSION = "4.3.0"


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
    folder = CACHE / f"pyspark-{SPARK_VERSION}"
    if not (request.config.getoption("--all") or folder.exists()):
        pytest.skip("Spark has not been fetched. Run tools/test --all.")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-cache-dir"]
    build_once(folder, lambda into: run([*pip, "--target", into, f"pyspark=={SPARK_VERSION}"], timeout=280))
    return folder / "pyspark"
