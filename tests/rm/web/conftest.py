import contextlib

import pytest

from tests.rm.web.support import treadle_site


@pytest.fixture
def make_site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(treadle_site(tmp_path / "rm", **settings))


@pytest.fixture
def site(make_site):
    return make_site()
