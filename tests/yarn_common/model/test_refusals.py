import json
import pickle

import pytest

from yarn_common.documents import codec
from yarn_common.model.explain import explain_refusal
from yarn_common.model.refusals import Reason, Refusal, RefusalCase


def test_a_case_is_written_and_read_as_its_text():
    text = codec.to_json(Refusal(Reason.QUEUE_MAX, case=RefusalCase.LIMIT_HOLD), terse=True)
    assert json.loads(text) == {"reason": "queue-max", "case": "earmark"}
    assert codec.from_answer(text, Refusal).case is RefusalCase.LIMIT_HOLD


@pytest.mark.parametrize("reason", Reason)
def test_a_case_from_a_later_release_is_read_explained_and_passed_on(reason):
    written = {"reason": reason.value, "case": "new-rule"}
    refusal = codec.from_answer(json.dumps(written), Refusal)
    assert explain_refusal(refusal)
    assert codec.unstructure(pickle.loads(pickle.dumps(refusal)), terse=True) == written


def test_a_gang_that_fits_in_no_domain_names_the_label():
    refusal = Refusal(Reason.GANG, "g", wanted=4, used=2, case=RefusalCase("zone"))
    assert explain_refusal(refusal) == "gang g needs 4 containers at once in one zone, and 2 would fit."
