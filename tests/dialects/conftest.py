"""The stand-ins for the servers that cannot be installed."""
import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dialects.oracle_on_h2 import OracleOnH2
from dialects.tsql_on_sqlite import TsqlOnSqlite
from harness.databases import VENDORS

H2_JAR = Path("/usr/share/java/h2.jar")


@pytest.fixture(scope="session")
def bridge():
    if not (H2_JAR.exists() and shutil.which("javac")):
        pytest.skip("H2 or a JDK is not installed")
    command = ["java", "-XX:TieredStopAtLevel=1", "-Xshare:auto", "-cp", H2_JAR, Path(__file__).parent / "Bridge.java"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


@pytest.fixture
def stand_in(request, tmp_path, cleanup):
    """Makes an empty database behind the scripted driver."""

    def make(engine, **options):
        if engine == "oracle":
            made = OracleOnH2(tmp_path, request.getfixturevalue("bridge"))
        else:
            made = TsqlOnSqlite(tmp_path, **options)
        return cleanup.enter_context(contextlib.closing(made))

    return make


@pytest.fixture
def vendor(database):
    """Makes an empty database on the real server, if there is one."""

    def make(engine):
        if not os.environ.get(VENDORS[engine]):
            pytest.skip(f"{VENDORS[engine]} names no server")
        return database(engine)

    return make


@pytest.fixture
def chinook(database, samples, tmp_path):
    return database("sqlite", path=shutil.copyfile(samples / "chinook.sqlite", tmp_path / "chinook"))
