"""A throw-away PostgreSQL server, which listens only on a Unix socket in its own folder."""

import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg


def find_binaries():
    """The folder that holds initdb and postgres, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def _account():
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _connect(server, folder):
    deadline = time.monotonic() + 120
    while True:
        try:
            return psycopg.connect(host=folder, port=5432, user="tester", dbname="postgres", autocommit=True)
        except psycopg.OperationalError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


@contextmanager
def postgres_connection(binaries):
    # pytest's own folders are closed to other users, and their paths are too long for a socket.
    with tempfile.TemporaryDirectory(prefix="logitmill-pg-") as folder:
        account, data = _account(), f"{folder}/data"
        if account:
            os.chown(folder, account["user"], account["group"])
        options = ["--username=tester", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([binaries / "initdb", data, *options], cwd=folder, check=True, **account)
        command = [binaries / "postgres", "-D", data, "-k", folder, "-p", "5432", "-F", "-c", "listen_addresses="]
        with subprocess.Popen(command, cwd=folder, **account) as server:
            try:
                with _connect(server, folder) as connection:
                    yield connection
            finally:
                server.send_signal(signal.SIGINT)
