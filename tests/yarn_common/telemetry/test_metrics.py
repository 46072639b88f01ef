import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from yarn_common.telemetry.exposition import SERIES_AT_ONCE
from yarn_common.telemetry.metrics import Histogram, MetricsPage, labels


def samples(page):
    [family] = text_string_to_metric_families(page.text())
    return [(sample.name, sample.labels, sample.value) for sample in family.samples]


@pytest.mark.parametrize(("value", "shown"), [('a"} 1\nb{c="\\',) * 2, ("é\u2028",) * 2, ("a\udc80", "a?")])
def test_a_label_stays_text(value, shown):
    page = MetricsPage()
    page.gauge("g", "Help.", [(labels(queue=value), True)])
    assert samples(page) == [("g", {"queue": shown}, 1)]


@pytest.mark.parametrize("count", [0, 1, SERIES_AT_ONCE, 2 * SERIES_AT_ONCE + 1])
def test_a_metric_has_one_heading_and_its_own_series_however_many_pieces_it_takes(count):
    page = MetricsPage()
    page.counter("c_total", "Help.", [(labels(class_=number), number) for number in range(count)])
    assert page.text().splitlines() == [
        "# HELP c_total Help.",
        "# TYPE c_total counter",
        *(f'c_total{{class="{number}"}} {number}.0' for number in range(count)),
    ]


def test_a_histogram_is_written_as_it_was_when_it_was_added():
    page, histogram = MetricsPage(), Histogram((0.5, 1))
    for seconds in (0.5, 1, 3):
        histogram.observe(seconds)
    page.histogram("h", "Help.", histogram)
    histogram.observe(0)
    assert samples(page) == [
        ("h_bucket", {"le": "0.5"}, 1),
        ("h_bucket", {"le": "1.0"}, 2),
        ("h_bucket", {"le": "+Inf"}, 3),
        ("h_count", {}, 3),
        ("h_sum", {}, 4.5),
    ]


def test_nothing_imports_prometheus_client_before_a_scrape():
    script = (
        "import sys, am_client.client, treadle.cli, nm.daemon, rm.daemon, rm.web.routes\n"
        "assert 'prometheus_client' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
