import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yarn_common.errors import InvalidInput
from yarn_common.model.records import Token
from yarn_common.security.credentials import Credentials
from yarn_common.wire import convert, ipc_pb2
from yarn_common.wire.framing import frame

TOKEN = Token(b"id", b"password", "KIND", "h:1")
blobs = st.binary(max_size=8) | st.sampled_from([127, 128, 256, 70_000]).map(bytes)
tokens = st.builds(Token, blobs, blobs, st.text(), st.text())
credentials = st.builds(
    Credentials, st.dictionaries(st.text(), tokens, max_size=3), st.dictionaries(st.text(), blobs, max_size=3)
)


@given(credentials)
def test_credentials_parse_back_even_with_padding(held):
    assert Credentials.parse(held.serialize() + bytes(9)) == held


def test_the_bytes_are_hadoops():
    assert Credentials().serialize() == b"HDTS\0\0\0"
    assert Credentials(secrets={"a": bytes(300)}).serialize().startswith(b"HDTS\0\0\1\1a\x8e\x01\x2c")
    assert Credentials.parse(b"") == Credentials()


def test_the_protobuf_form_is_read():
    message = ipc_pb2.Credentials()
    message.tokens.add(alias="name", token=convert.token_message(TOKEN))
    data = b"HDTS\1" + frame(message.SerializeToString())[4:]
    assert Credentials.parse(data) == Credentials({"name": TOKEN})
    with pytest.raises(InvalidInput):
        Credentials.parse(data.replace(b"name", b"\xff\xff\xff\xff"))


def test_a_token_replaces_those_of_its_kind():
    other, new = Token(b"", b"", "OTHER"), Token(b"new", b"", "KIND")
    assert Credentials({"a": TOKEN, "b": other}).with_token("", new).tokens == {"b": other, "": new}


def test_every_cut_is_noticed():
    data = Credentials({"a": TOKEN}, {"s": bytes(200)}).serialize()
    for length in range(1, len(data)):
        with pytest.raises(InvalidInput):
            Credentials.parse(data[:length])


@given(st.sampled_from([b"HDTS\0", b"HDTS\1"]), st.binary())
def test_whatever_parses_can_be_written_again(magic, rest):
    with contextlib.suppress(InvalidInput):
        parsed = Credentials.parse(magic + rest)
        assert Credentials.parse(parsed.serialize()) == parsed
