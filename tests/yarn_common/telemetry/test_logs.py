import json
import logging

import pytest

from yarn_common.telemetry import logs

HOSTILE = 'a b"\n2026-01-01T00:00:00.000+00:00 AUDIT user=root\r\x1b[2J\u2028é'


@pytest.fixture
def last(caplog):
    caplog.set_level(logging.INFO)
    return lambda kind: kind().format(caplog.records[-1])


def test_an_audit_line_is_one_line_whatever_it_is_about(last):
    logs.audit("ann", "submit", "application_1_0001", name=HOSTILE, class_="lo", priority=0, note="", queue=None)
    words = f"user=ann action=submit subject=application_1_0001 name={json.dumps(HOSTILE)} class=lo priority=0"
    assert last(logs.TextFormat).split(" ", 2)[1:] == ["AUDIT", words]
    line = json.loads(last(logs.JsonFormat))
    assert (line["level"], line["user"], line["name"], line["priority"]) == ("audit", "ann", HOSTILE, 0)


def test_a_message_cannot_pass_for_two_or_drive_a_terminal(last):
    logging.getLogger("rm.x").warning("It said %s", HOSTILE)
    first, second = last(logs.TextFormat).splitlines()
    assert first.endswith('WARNING It said a b"') and second.startswith("    ")
    assert second.endswith(r"\r\x1b[2J\u2028é")
    assert json.loads(last(logs.JsonFormat))["message"] == f"It said {HOSTILE}"


def test_a_traceback_is_kept_in_both_formats(last):
    try:
        raise KeyError("gone")
    except KeyError:
        logging.getLogger("rm.x").exception("It failed")
    assert last(logs.TextFormat).endswith("\n    KeyError: 'gone'")
    line = json.loads(last(logs.JsonFormat))
    assert (line["source"], line["message"]) == ("rm.x", "It failed") and "KeyError" in line["traceback"]
