"""Commands that only read files work where Linux's modules and names are missing."""

import subprocess
import sys

ELSEWHERE = """
import os, select, signal, socket, sys
import matplotlib, pandas, scipy.stats, statsmodels.api, typer  # these choose their own ways on each system
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios", "pyroute2"]))
for module, names in {
    os: "geteuid getuid sched_getaffinity pidfd_open O_DIRECTORY O_CLOEXEC O_NOFOLLOW fork killpg",
    socket: "AF_PACKET AF_NETLINK AF_UNIX MSG_ERRQUEUE MSG_DONTWAIT",
    select: "epoll poll",
    signal: "SIGKILL SIGHUP",
}.items():
    for name in names.split():
        delattr(module, name)
from laglab.harness.cli.main import app
for command in sys.argv[1:]:
    assert not app(command.split(), standalone_mode=False), command
"""


def test_files_are_analysed_and_reported_on_any_system(tmp_path):
    (tmp_path / "t.csv").write_text("lag,time\n0,1.1\n100,2.0\n200,3.2\n0,0.8\n100,2.3\n200,2.9\n")
    (tmp_path / "p.csv").write_text("client,server,rtt_ms\na,b,10\nb,c,20\n")
    commands = [
        "analyze t.csv --out t.html",
        "servers select p.csv --out choice",
        "servers predict p.csv --method vivaldi --out m.csv",
        "servers match m.csv --size 2",
        "servers generate --servers 50 --out g.csv",
        "servers discover g.csv",
    ]
    done = subprocess.run([sys.executable, "-c", ELSEWHERE, *commands], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "choice/report.html").is_file()
