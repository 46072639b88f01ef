import attrs
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from yarn_common.documents.text_file import MAX_BYTES
from yarn_common.documents.yaml_file import load_yaml, read_yaml
from yarn_common.errors import InvalidInput


@attrs.frozen
class Task:
    command: tuple[str, ...] = ()
    count: int = 1
    share: float = 0.0


@pytest.fixture(params=["C", "Python"])
def write(request, tmp_path, monkeypatch):
    if request.param == "Python":
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)

    def write(content):
        (tmp_path / "f.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "f.yaml"

    return write


def test_text_stays_as_written(write):
    words = ["no", "on", "Yes", "True", "true", "~", "=", "2024-01-02", "1:30"]
    words += ["010", "0x1F", "1_000", "1.10", "1e3", "+1", "-0", ".5", ".inf", "3", "00.5"]
    path = write("version: 1\nshare: 0.50\ncommand:\n" + "".join(f"- {word}\n" for word in words))
    assert load_yaml(path, Task) == Task(tuple(words), share=0.5)


def test_keys_are_text_and_merges_yield_to_written_keys(write):
    data = read_yaml(write("a: &a {no: 1, 1.10: 2, null: 3}\nb: {no: 4, <<: *a}\n")).data
    assert data["b"] == {"no": 4, "1.10": 2, "null": 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(write, encoding, end):
    text = "\ufeff" * (encoding == "utf-16-be") + "version: 1\ncommand:\n- |\n  é\n  b\n".replace("\n", end)
    assert load_yaml(write(text.encode(encoding)), Task).command == ("é\nb\n",)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "f.yaml:1: This is empty"),
        ("- a", "does not hold keys"),
        ("count: 1", "Add the line `version: 1`"),
        ("count: 1\nversion: 2", ":2: version: Version 2 needs a newer Treadle"),
        ("version: true", "not a version"),
        ("version: 1\ncount: 1\ncount: 2", ":3: The key 'count' is on line 2 too"),
        ("version: 1\n\ncuont: 1", ":3: cuont: .*Did you mean 'count'"),
        ("version: 1\ncommand:\n- a\n- [b]", ":4: command.1: Expected text"),
        ("version: 1\ncommand:\n\t- a", ":3: .*not tabs"),
        ("version:\xa01\n\ncount: 1", "Line 1 has a no-break space"),
        ("```yaml\nversion: 1\n```", "Line 1 is a Markdown fence"),
        ("version: 1\ncommand: [a\ncount: 1", "not valid YAML.*line 2"),
        ("version: 1\ncommand: !!python/name:os.getcwd ''", ":2: The tag .* is not allowed"),
        ("version: 1\ncommand: &a [*a]", ":2: No &a comes before"),
        ("version: 1\ncount: {{ n }}", ":2: A key must be plain text"),
        ("version: 1\n---\nversion: 1", ":3: A second document"),
        (b"version: 1\n# caf\xe9", ":2: This is not UTF-8"),
        (b"version: 1\n\x00", ":2: There is a control character"),
        pytest.param("[" * 2000 + "]" * 2000, "nested more than 100|nesting depth", id="deep"),
        pytest.param(TOWER, "nested more than 100", id="deep by aliases"),
        pytest.param(BOMB, "over 2,000,000 values", id="wide by aliases"),
        pytest.param(b"#" * (MAX_BYTES + 1), "larger than 16 MiB", id="large"),
    ],
)
def test_errors_are_located(write, content, message):
    with pytest.raises(InvalidInput, match=message):
        load_yaml(write(content), Task)


def test_a_missing_file(tmp_path):
    with pytest.raises(InvalidInput, match=r"Cannot read .*none\.yaml: No such file"):
        read_yaml(tmp_path / "none.yaml")


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.recursive(
        st.text() | st.integers(-(2**63), 2**63) | st.booleans(),
        lambda x: st.dictionaries(st.text(), x, max_size=3),
        max_leaves=5,
    )
)
def test_reads_what_pyyaml_writes(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_text(yaml.safe_dump(data))
    assert read_yaml(path).data == data
