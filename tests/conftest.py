"""Options and rules for the whole suite."""

from pathlib import Path

import hypothesis
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# The same examples on every run, and no verdict that depends on how busy the machine is.
hypothesis.settings.register_profile(
    "treadle",
    derandomize=True,
    deadline=None,
    print_blob=True,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("treadle")


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="fetch what the Hadoop tests need, and fail a test that is skipped"
    )
    parser.addoption(
        "--random-scenarios",
        type=int,
        default=12,
        metavar="N",
        help="how many generated scenarios to play to both Hadoop and Treadle (default: %(default)s)",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each worker is dealt an equal run of the list. Tests that need a longer timeout go at the heads of those runs,
    so that the suite does not end on one of them with the other cores idle."""
    if workers := getattr(config, "workerinput", {}).get("workercount"):
        long = [item for item in items if item.get_closest_marker("timeout")]
        rest = [item for item in items if not item.get_closest_marker("timeout")]
        items.clear()
        for left in range(workers, 0, -1):
            size, heads = (len(long) + len(rest)) // left, len(long) // left
            items += long[:heads] + rest[: size - heads]
            del long[:heads], rest[: size - heads]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped(item.config, (yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped(collector.config, (yield))


def _fail_if_skipped(config, report):
    if config.getoption("--all") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        # Nothing can fetch the sample files that may lie beside the checkout.
        if SHARED.is_dir() or "shared" not in reason:
            report.outcome = "failed"
            report.longrepr = f"With --all, no test may be skipped. {reason}"
    return report


@pytest.fixture(scope="session")
def zookeeper(tmp_path_factory):
    """The address of a real ZooKeeper, which a test must leave running."""
    from tests.failover.pair import running_zookeeper

    with running_zookeeper(tmp_path_factory.mktemp("zookeeper")) as (address, _):
        yield address
