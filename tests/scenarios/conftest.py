import pytest


@pytest.fixture(params=[False, True], ids=["heartbeats", "early"])
def early(request):
    """Whether the scheduler asks for early updates."""
    return request.param
