import pytest


@pytest.fixture
def log(pair):
    """A target whose table "log" keeps the order in which jobs wrote to it."""
    _, dst = pair("postgresql", "postgresql")
    dst.run("CREATE TABLE log (place serial, n integer)")
    dst.numbers = lambda: [n for n, in dst.run("SELECT n FROM log ORDER BY place")]
    return dst
