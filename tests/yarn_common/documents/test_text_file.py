import gzip

import pytest

from yarn_common.documents.text_file import read_lines, read_text
from yarn_common.errors import InvalidInput


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["no mark", "mark"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_gives_the_same_text(tmp_path, encoding, mark):
    content = f"{mark}né\r\n中\r😀".encode(encoding)
    (plain := tmp_path / "plain").write_bytes(content)
    (packed := tmp_path / "packed").write_bytes(gzip.compress(content))
    assert read_text(plain) == "né\r\n中\r😀"
    assert list(read_lines(plain, 9)) == list(read_lines(packed, 9)) == [(1, "né\n"), (2, "中\n"), (3, "😀")]


@pytest.mark.parametrize("text", ["", "a", "ab", "abc"])
def test_a_file_shorter_than_a_byte_order_mark(tmp_path, text):
    (path := tmp_path / "f").write_text(text)
    assert read_text(path) == "".join(line for _, line in read_lines(path, 9)) == text


@pytest.mark.parametrize("read", [read_text, lambda path: list(read_lines(path, 99))], ids=["whole", "stream"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"caf\xe9\n", "f:1: This is not UTF-8 text"),
        (b"\xef\xbb\xbfa\n\xe9\n", "f:2: This is not UTF-8 text"),
        (b"a line\n" * 5000 + b"caf\xe9\n", "f:5001: This is not UTF-8 text"),
        ("a\nb".encode("utf-16")[:-1], "f:2: This is not UTF-16 text"),
    ],
    ids=range(4),
)
def test_an_old_encoding_is_refused_and_not_guessed(tmp_path, read, content, message):
    (path := tmp_path / "f").write_bytes(content)
    with pytest.raises(InvalidInput, match=message + ". Save the file as UTF-8"):
        read(path)
