import pytest

from yarn_common.asks import Ask
from yarn_common.errors import InvalidAsk, InvalidInput, RemoteError
from yarn_common.launch import FileKind, LaunchContext, LocalFile, Visibility
from yarn_common.wire import convert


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
