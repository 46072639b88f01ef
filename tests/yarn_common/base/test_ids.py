import pytest
from hypothesis import given
from hypothesis import strategies as st

from yarn_common.base.ids import Address, ApplicationId, AttemptId, ContainerId
from yarn_common.errors import InvalidInput
from yarn_common.wire import convert

applications = st.builds(ApplicationId, st.integers(0, 2**50), st.integers(0, 10**9 - 1))
serials = st.builds(lambda epoch, n: epoch << 40 | n, st.integers(0, 9999), st.integers(0, 10**12 - 1))
containers = st.builds(ContainerId, st.builds(AttemptId, applications, st.integers(0, 10**6)), serials)
addresses = st.builds(Address, st.sampled_from(["a.b", "127.0.0.1", "::1"]), st.integers(0, 65535))


def test_ids_are_formatted_as_hadoop_formats_them():
    attempt = AttemptId(ApplicationId(17, 2), 1)
    assert str(attempt.application) == "application_17_0002"
    assert str(attempt) == "appattempt_17_0002_000001"
    assert str(ContainerId(attempt, 3)) == "container_17_0002_01_000003"
    assert str(ContainerId(attempt, 5 << 40 | 3)) == "container_e05_17_0002_01_000003"


@given(applications | containers | addresses)
def test_what_is_formatted_parses_back(value):
    assert type(value).parse(f" {value}\n") == value


@given(containers)
def test_a_container_id_crosses_the_wire(container):
    assert convert.read_container_id(convert.container_id_message(container)) == container


@pytest.mark.parametrize("cls", [ApplicationId, ContainerId, Address])
@pytest.mark.parametrize("text", ["", "application_1", "container_1_1", "host", "h:70000", "http://h:1", "::1:80"])
def test_a_bad_one_is_refused(cls, text):
    with pytest.raises(InvalidInput):
        cls.parse(text)
