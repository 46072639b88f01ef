import re

from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.support import ROOT
from yarn_common.base.ids import ApplicationId
from yarn_common.documents import codec
from yarn_common.model.records import SubmitOptions
from yarn_common.wire import methods
from yarn_common.wire import yarn_pb2 as pb


def scrape(site, name="treadle_deadlock"):
    families = text_string_to_metric_families(site.http("GET", "/metrics").text)
    return {
        (s.name, *sorted(s.labels.values())): s.value
        for family in families
        if family.name == name
        for s in family.samples
    }


def test_the_alerts_and_the_manual_name_the_metrics_of_the_record(site):
    def named_in(text):
        return set(re.findall(r"treadle_history_\w+", text))

    alerts, manual = ((ROOT / path).read_text() for path in ("conf/alerts.yaml", "docs/operators/monitoring.md"))
    assert set() < named_in(alerts) <= named_in(manual) == named_in(site.http("GET", "/metrics").text)
    assert scrape(site, "treadle_history_failing") == {("treadle_history_failing",): 0}


def test_a_deadlock_shows_while_it_lasts(site):
    parent = site.run(count=8)
    assert scrape(site)["treadle_deadlock",] == 0
    child = pb.ApplicationSubmissionContext(
        application_id=site.call(methods.NEW_APPLICATION).application_id,
        queue="a",
        resource={"memory": 1024, "virtual_cores": 1},
        options=codec.to_json(SubmitOptions(parent=ApplicationId.parse(parent))),
    )
    site.call(methods.SUBMIT, application_submission_context=child)
    assert scrape(site)["treadle_deadlock",] == 1
    site.call(methods.KILL, application_id=child.application_id)
    assert scrape(site)["treadle_deadlock",] == 0


def test_preemptions_are_counted_in_series_that_were_there_from_the_start(make_site):
    site = make_site(preemption={"max-wait-before-kill": 0})
    site.run(count=8)
    before = scrape(site, "treadle_preemptions")
    site.run("y", "b", "bob", count=2)
    after = scrape(site, "treadle_preemptions")
    assert before.keys() == after.keys() and not any(before.values())
    assert {key: value for key, value in after.items() if value} == {
        ("treadle_preemptions_total", "guarantee", "requeue"): 2
    }
