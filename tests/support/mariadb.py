"""A real MariaDB on loopback, whose one user needs a password."""

import getpass
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.postgres import PASSWORD
from support.processes import free_port, wait_for


@contextmanager
def running_mariadb(*statements):
    """Yield the URL of a database in which these statements have run."""
    server = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
    assert server, "This test needs MariaDB. Debian has it in mariadb-server-core and mariadb-client-core."
    with tempfile.TemporaryDirectory(prefix="chunkwise-mariadb-") as name:
        folder, port = Path(name), free_port()
        shared = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        shared += ["--innodb-log-file-size=4M", "--innodb-flush-method=nosync", "--skip-name-resolve"]
        # With --force, the script does not look up this machine's name.
        subprocess.check_output(["mariadb-install-db", *shared, "--force", "--skip-test-db"])
        first = [
            "CREATE DATABASE shop CHARACTER SET utf8mb4",
            f"GRANT ALL ON shop.* TO ann@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'",
            "USE shop",
            "SET NAMES utf8mb4",
        ]
        (folder / "init.sql").write_text("".join(f"{each};\n" for each in [*first, *statements]))
        own = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen([server, *shared, *own, f"--init-file={folder}/init.sql"], stderr=log)
        try:
            read_log = (folder / "log").read_text
            wait_for(lambda: "ready for connections" in read_log(), 60, read_log)
            yield f"mysql+pymysql://ann:{PASSWORD}@127.0.0.1:{port}/shop"
        finally:
            process.kill()
            process.wait(60)
