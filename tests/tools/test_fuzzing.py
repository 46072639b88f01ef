"""The fuzzers' checks, on their seeds, on what they have found, and on a few mutations."""

import random

import pytest

from tools.fuzzing.targets import TARGETS
from yarn_common.wire.ipc_pb2 import RpcSasl

_OFFER = RpcSasl.SaslAuth(method="TOKEN", challenge=b'nonce="n"')
FINDINGS = {
    # An offer with no mechanism, which the client could not write back.
    "sasl": [RpcSasl(state=RpcSasl.NEGOTIATE, auths=[_OFFER]).SerializePartialToString()],
}


@pytest.mark.parametrize("name", TARGETS)
def test_the_checks_hold(name):
    check, make_seeds = TARGETS[name]
    chance, seeds = random.Random(name), [*make_seeds(), *FINDINGS.get(name, ())]
    for seed in seeds:
        check(seed)
        for _ in range(100):
            at = chance.randrange(len(seed))
            check(seed[:at] + chance.randbytes(chance.randrange(3)) + seed[at + chance.randrange(3) :])
