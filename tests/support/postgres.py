"""A real PostgreSQL on loopback, whose one user needs a password."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from support.processes import free_port, wait_for

MARK = "hush"  # Each piece of the password has it, so that a search finds even a part that has leaked.
PASSWORD = "hush@hush/hush#hush?hush hush:hush"


class Postgres:
    def __init__(self, port):
        self.port = port
        self.url = f"postgresql://ann@127.0.0.1:{port}/postgres"

    def url_with(self, password=PASSWORD):
        return self.url.replace("ann@", f"ann:{password}@")

    def connect(self):
        return psycopg.connect(self.url, password=PASSWORD, autocommit=True)

    def run(self, statements):
        with self.connect() as connection:
            cursor = connection.execute(statements)
            return cursor.description and cursor.fetchall()

    def fill(self, table, rows):
        self.run(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (text text, label text)")
        with self.connect() as connection, connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def _programs():
    """Debian keeps the server's programs off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "These tests need PostgreSQL. On Debian: apt-get install postgresql"
    return Path(found).resolve().parent


@contextmanager
def running_postgres(port=None, hosts="127.0.0.1"):
    """Give other `hosts` only inside a network namespace of the test's own."""
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="chunkwise-postgres-") as name:
        folder, programs, server = Path(name), _programs(), Postgres(port or free_port())
        (folder / "password").write_text(PASSWORD)
        if user:
            for path in (folder, folder / "password"):
                shutil.chown(path, user)
        flags = "-D data -U ann -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.check_output([programs / "initdb", *flags.split()], cwd=folder, user=user)
        (folder / "data/pg_hba.conf").write_text("host all all samenet scram-sha-256\n")
        flags = f"-D data -F -h {hosts} -p {server.port} --unix_socket_directories="
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [programs / "postgres", *flags.split()], cwd=folder, user=user, stderr=log
            )
        try:
            read_log = (folder / "log").read_text
            wait_for(lambda: "ready to accept connections" in read_log(), 60, read_log)
            yield server
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait(60)
