import contextlib

import pytest

from tests.browser.support import PROGRAMS, WIDE, Browser


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not all(PROGRAMS):
        pytest.skip("chromium and chromedriver are not on the PATH")
    with contextlib.closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.resize(*WIDE)
    yield chromium
    chromium.driver.get("about:blank")
    assert chromium.complaints() == []
