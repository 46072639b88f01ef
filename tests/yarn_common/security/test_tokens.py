import attrs
import pytest

from yarn_common.base.ids import Address, ApplicationId, AttemptId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.errors import InvalidToken
from yarn_common.model.asks import AskKey
from yarn_common.security import tokens

KEY, OTHER_KEY = tokens.MasterKey(1, b"one secret"), tokens.MasterKey(2, b"another")
ATTEMPT, NODE = AttemptId(ApplicationId(17, 1), 2), Address("::1", 8041)
TOKEN_FIELDS = tokens.ContainerTokenFields(
    id=ContainerId(ATTEMPT, 3),
    node=NODE,
    user="zoë",
    resources=Resources(1024, 2, (("gpu", 1),)),
    key=AskKey(4, 5),
    is_master=False,
    issued=10.5,
    expires=20.25,
    rm_id=17,
)


@pytest.mark.parametrize("is_master", [False, True])
def test_a_container_token_holds_its_fields_under_any_known_key(is_master):
    fields = TOKEN_FIELDS._replace(is_master=is_master)
    assert tokens.verify_container_token(tokens.container_token(KEY, fields), [OTHER_KEY, KEY]) == fields


def test_another_key_or_any_changed_byte_is_refused():
    token = tokens.container_token(KEY, TOKEN_FIELDS)
    with pytest.raises(InvalidToken):
        tokens.verify_container_token(token, [OTHER_KEY])
    for position in range(len(token.identifier)):
        changed = bytearray(token.identifier)
        changed[position] ^= 1
        with pytest.raises(InvalidToken):
            tokens.verify_container_token(attrs.evolve(token, identifier=bytes(changed)), [KEY])


def test_identifiers_name_their_holders():
    assert tokens.read_master_identifier(tokens.master_token(KEY, ATTEMPT).identifier) == (ATTEMPT, 1)
    identifier = tokens.node_token(KEY, ATTEMPT, NODE, "ann").identifier
    assert tokens.read_node_identifier(identifier) == (tokens.Caller("ann", ATTEMPT), NODE, 1)
    with pytest.raises(InvalidToken):
        tokens.read_node_identifier(identifier.replace(b"ann", b"\xff\xff\xff"))
    with pytest.raises(InvalidToken):
        tokens.read_master_identifier(b"\xff")


def test_secrets_stay_out_of_logs():
    token = tokens.master_token(KEY, ATTEMPT)
    assert "secret" not in repr(KEY) and repr(token.password) not in repr(token)
