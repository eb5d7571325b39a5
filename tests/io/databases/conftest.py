import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

PASSWORD = "s3cr@t/w?rd#%zz"  # as users paste it, without percent-encoding


class SqliteDatabase:
    def __init__(self, path):
        self.source = str(path)
        self.error_type = sqlite3.Error

    def run_script(self, sql):
        with closing(sqlite3.connect(self.source)) as connection:
            connection.executescript(f"PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF; {sql}")


class PostgresqlDatabase:
    def __init__(self, bin_directory, socket_directory):
        self.password = PASSWORD
        self.source = f"postgresql://ada:{PASSWORD}@/postgres?host={socket_directory}"
        self.error_type = subprocess.CalledProcessError
        self._command = [bin_directory / "psql", "-Xq", "-vON_ERROR_STOP=1", "-h", socket_directory, "postgres", "ada"]

    def run_script(self, sql):
        environment = os.environ | {"PGPASSWORD": PASSWORD, "PGCLIENTENCODING": "UTF8"}
        subprocess.run(self._command, input=sql.encode(), env=environment, check=True)


@pytest.fixture(scope="session")
def postgresql_server():
    """Start a server that listens only on a Unix socket in a temporary directory."""
    programs = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not programs[0]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    bin_directory = Path(programs[0]).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(name, *arguments):
            subprocess.run([bin_directory / name, "-D", "data", *arguments], cwd=directory, user=user, check=True)

        Path(directory, "password").write_text(PASSWORD)
        run_program("initdb", "--no-sync", "--no-locale", "-EUTF8", "-Uada", "-Apassword", "--pwfile=password")
        run_program("pg_ctl", "start", "-l", "log", "-o", f"-F -h '' -k {directory}")
        try:
            yield PostgresqlDatabase(bin_directory, directory)
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgresql(postgresql_server):
    postgresql_server.run_script("DROP SCHEMA IF EXISTS public, archive CASCADE; CREATE SCHEMA public;")
    return postgresql_server


@pytest.fixture
def sqlite(tmp_path):
    return SqliteDatabase(tmp_path / "a b?c#d.sqlite")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def firms_script():
    return """
    CREATE TABLE town (id INTEGER PRIMARY KEY, name TEXT, founded DATE, population INTEGER);
    CREATE TABLE firm (id INTEGER PRIMARY KEY, name TEXT NOT NULL, town_id INTEGER REFERENCES town,
        parent_id INTEGER REFERENCES firm, password_hash TEXT);
    CREATE TABLE product (id INTEGER PRIMARY KEY, title TEXT, maker_id INTEGER NOT NULL REFERENCES firm);
    CREATE TABLE sale (product_id INTEGER REFERENCES product, town_id INTEGER REFERENCES town, quantity REAL,
        created_at TIMESTAMP, PRIMARY KEY (product_id, town_id));
    INSERT INTO town VALUES (1, 'Pellmoor', '1970-01-02', 900), (2, 'Varnwick', NULL, 40);
    INSERT INTO firm VALUES (1, 'Nettico', 1, NULL, 'x'), (2, 'Elvaco', 1, 1, 'y'), (3, 'Brisko', NULL, 1, 'z');
    INSERT INTO product VALUES (1, 'Axlet', 1), (2, 'Corvel', 3);
    INSERT INTO sale VALUES (1, 1, 2.5, '1970-01-01 00:01:00'), (2, 1, 7, NULL);
    """
