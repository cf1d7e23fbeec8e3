"""Writing and clusters, when the process is told to end or the disk fails."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from jaxbn.tables.io.files import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
END_SELF = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(20)"


def run(program, folder):
    return subprocess.run([sys.executable, "-c", f"import os, signal, time\n{program}"], cwd=folder, timeout=60)


def test_no_draft_stays_after_sigterm(tmp_path):
    program = f"from jaxbn.tables.io.files import replacing\nwith replacing('a.csv'), replacing('b.csv'): {END_SELF}"
    assert run(program, tmp_path).returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_a_failed_write_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"No space left.*a\.csv"), replacing(tmp_path / "a.csv"):
        raise OSError(28, "No space left on device")
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_sigterm_ends_a_member_of_a_cluster(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = f"import jaxbn\njaxbn.cluster_mesh('127.0.0.1:{port}', 1, 0)\n{END_SELF}"
    assert run(program, tmp_path).returncode == -signal.SIGTERM
