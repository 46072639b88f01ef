import pytest


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name in ("keeper.UPKEEP_INTERVAL", "writer.RETRY_INTERVAL", "replication.RETRY_INTERVAL"):
        monkeypatch.setattr(f"rm.history.{name}", 0.02)
