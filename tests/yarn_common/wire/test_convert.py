import pytest

from yarn_common.base.ids import ContainerId
from yarn_common.errors import InvalidAsk, InvalidInput, RemoteError
from yarn_common.model.asks import Ask
from yarn_common.model.launch import FileKind, LaunchContext, LocalFile, Visibility
from yarn_common.model.records import ContainerStatus, Signal
from yarn_common.wire import convert
from yarn_common.wire import yarn_pb2 as pb


def test_an_asks_rows_cross_the_wire():
    rows = Ask(count=3, nodes=["n1"], racks=["r"], strict=True, anti_affinity="node", within="2s").rows(7)
    assert [convert.read_row(convert.row_message(row)) for row in rows] == rows


@pytest.mark.parametrize(
    "url",
    [
        "file:///a%20b/100%25%23%3F/%C3%A9.zip",
        "http://ann@127.0.0.1:8080/f?version=1&x=%20",
        "https://[::1]:1/f",
        "treadle:///abc/name",
    ],
)
def test_a_launch_context_crosses_the_wire(url):
    file = LocalFile(url, FileKind.ARCHIVE, Visibility.PUBLIC, 5, 6)
    context = LaunchContext(
        commands=("a", "b"), environment={"K": "é"}, files={"d/f": file}, service_data={"s": b"\xff"}
    )
    assert convert.read_launch_context(convert.launch_context_message(context)) == context


@pytest.mark.parametrize("url", ["http://h:99999/f", "http://[h/f"])
def test_a_broken_url_is_a_clear_error(url):
    with pytest.raises(InvalidInput, match="not a URL"):
        convert.launch_context_message(LaunchContext(files={"f": LocalFile(url)}))


def test_a_remote_error_is_rebuilt_by_its_java_class_alone():
    class Special(RemoteError):
        pass

    assert type(RemoteError.from_wire(Special.java_class, "")) is RemoteError
    error = RemoteError.from_wire(InvalidAsk.java_class, "Too big.\n\tat org.apache.Thing")
    assert (type(error), str(error)) == (InvalidAsk, "Too big.")


def test_a_suspension_crosses_the_wire_as_hadoops_paused():
    container = ContainerId.parse("container_1_0001_01_000002")
    for suspended in (False, True):
        status = ContainerStatus(container, False, suspended=suspended)
        message = convert.status_message(status)
        assert (message.container_sub_state == pb.CSS_PAUSED) is suspended
        assert convert.read_status(message) == status
    for signal in Signal:
        assert convert.read_signal(convert.signal_message(container, signal)) == (container, signal)


def test_the_end_of_a_lifetime_is_text():
    assert convert.read_expiry("1970-01-02T05:30:00.250+0530") == 86400.25
    for expiry in (None, 1_700_000_000.5):
        assert convert.read_expiry(convert.expiry_text(expiry)) == expiry
    assert convert.expiry_text(2.0**63).startswith("9999-")
    with pytest.raises(InvalidInput, match="not a time"):
        convert.read_expiry("2030-01-31")
