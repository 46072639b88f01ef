"""Writes a scrape in Prometheus's text format, with prometheus-client. A daemon imports it when first scraped."""

import itertools
from collections.abc import Iterable, Iterator

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from yarn_common.telemetry.metrics import Family, Histogram

SERIES_AT_ONCE = 10  # So many histograms take two or three milliseconds.

_TYPES = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily, "histogram": HistogramMetricFamily}


class _Only(Collector):
    """A collector of one metric, since `generate_latest` takes nothing less."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> Iterable[Metric]:
        return [self._metric]


def pieces(family: Family) -> Iterator[str]:
    """Writes a metric a few series at a time, so that the reactor can do other work in between."""
    label_names = list(family.series[0][0]) if family.series else []
    for start in range(0, len(family.series) or 1, SERIES_AT_ONCE):
        metric = _TYPES[family.type](family.name, family.help, labels=label_names)
        for labels, value in family.series[start : start + SERIES_AT_ONCE]:
            # The library would fail the whole scrape for a lone surrogate in a user's text.
            label_values = [labels[name].encode(errors="replace").decode() for name in label_names]
            if isinstance(value, Histogram):
                bounds = [*map(floatToGoString, value.bounds), "+Inf"]
                buckets = list(zip(bounds, itertools.accumulate(value.counts), strict=True))
                metric.add_metric(label_values, buckets, value.sum)
            else:
                metric.add_metric(label_values, value)
        help_line, type_line, samples = generate_latest(_Only(metric)).decode().split("\n", 2)
        yield samples if start else f"{help_line}\n{type_line}\n{samples}"
