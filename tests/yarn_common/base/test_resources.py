import pytest
from hypothesis import given
from hypothesis import strategies as st

from yarn_common.base.resources import Resources
from yarn_common.errors import InvalidInput
from yarn_common.wire import convert
from yarn_common.wire import yarn_pb2 as pb


def test_what_is_left_out_comes_from_the_default():
    parsed = Resources.parse({"memory": "2GiB", "yarn.io/gpu": "1", "fpga": 0}, Resources(1, 3))
    assert parsed == Resources(2048, 3, (("gpu", 1),))
    assert str(parsed) == "2GiB, 3 vcores, 1 gpu"


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"cores": 1}, "Did you mean 'vcores'"),
        ({"Memory": 1}, "Did you mean 'memory'"),
        ({"vcores": 1.5}, "whole number"),
        ({"gpu": -1}, "whole number"),
        ({"gpu": True}, "whole number"),
        ({"gpu": 2**41}, "the most"),
        ({"a b": 1}, "not a resource name"),
        ({f"r{n}": 1 for n in range(40)}, "at most 32"),
        ("2GiB", "not a set of resources"),
    ],
)
def test_bad_resources_are_refused(value, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        Resources.parse(value)


@given(st.dictionaries(st.sampled_from(["memory", "vcores", "gpu", "fpga"]), st.integers(0, 2**40)))
def test_resources_cross_the_wire(amounts):
    resources = Resources.of(amounts.items())
    assert convert.read_resources(convert.resources_message(resources)) == resources


def test_hadoops_units_are_applied():
    message = pb.Resource()
    message.resource_value_map.add(key="memory-mb", value=2, units="Gi")
    message.resource_value_map.add(key="disk", value=3, units="k")
    assert convert.read_resources(message) == Resources(2048, 0, (("disk", 3000),))
    message.resource_value_map.add(key="odd", value=3, units="furlong")
    with pytest.raises(InvalidInput, match="furlong"):
        convert.read_resources(message)
