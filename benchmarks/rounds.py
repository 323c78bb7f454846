"""The count of round trips beside the slope of the time, for clients and servers that others wrote.

Run it as root, with the names of some clients or with none for all. It needs Debian's curl, nginx, postgresql,
redis-server, git, openssh-server, ngtcp2-client, ngtcp2-server and chromium.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from laglab.captures import count_rounds
from laglab.captures.rounds.spacing import with_pacing_from_levels
from laglab.experiments import wait_listening
from laglab.harness import LiveLink, open_link

SERVER = "10.77.0.2"
POSTGRES = next(Path("/usr/lib/postgresql").glob("*/bin"), Path())
AS_NOBODY = ["unshare", "--user", "--map-user=65534"]  # PostgreSQL will not run as root
CURL = f"curl --disable -sSfk -o /dev/null https://{SERVER}:8443"
PGBENCH = f"pgbench -n -h {SERVER} -U alice -M extended postgres"
SSH = "ssh -F none -p 2222 -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
QUIC = f"gtlsclient -q --exit-on-all-streams-close {SERVER} 4433 https://{SERVER}:4433"
CHROMIUM = (
    "chromium --headless --no-sandbox --disable-gpu --ignore-certificate-errors --disable-background-networking "
    "--no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 10.77.0.2' --user-data-dir=$(mktemp -d -p .) "
    "--dump-dom"
)
NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log off; types { text/html html; text/css css; text/javascript js; }
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server { listen 8080; listen 8443 ssl http2; root www; ssl_protocols TLSv1.2 TLSv1.3;
    ssl_certificate cert.pem; ssl_certificate_key key.pem; } }
"""

# Each client's server, and its command.
CLIENTS = {
    "curl, HTTP/1.1, TLS 1.2": ("nginx", f"{CURL}/small --http1.1 --tls-max 1.2"),
    "curl, HTTP/1.1, TLS 1.3": ("nginx", f"{CURL}/small --http1.1"),
    "curl, HTTP/2, TLS 1.2": ("nginx", f"{CURL}/small --http2 --tls-max 1.2"),
    "curl, HTTP/2, TLS 1.3": ("nginx", f"{CURL}/small --http2"),
    "curl, 1 MB": ("nginx", f"{CURL}/large --http1.1"),
    "curl, 1 MB, HTTP/2": ("nginx", f"{CURL}/large --http2"),
    "curl, 12 in parallel, HTTP/2": ("nginx", f"{CURL}/small?[1-12] --http2 --parallel"),
    "curl, no TLS": ("nginx", f"curl --disable -sSf http://bob:hunter2@{SERVER}:8080/small?token=hunter2"),
    "pgbench": ("postgres", f"{PGBENCH} -t 4 -f plain.sql"),
    "pgbench, pipelined": ("postgres", f"{PGBENCH} -t 4 -f pipelined.sql"),
    "pgbench, 3 clients": ("postgres", f"{PGBENCH} -t 2 -c 3 -f plain.sql"),
    "redis-cli": ("redis", f"redis-cli -h {SERVER} -a hunter2 -r 10 set hunter2 hunter2"),
    "redis-benchmark, pipelined": ("redis", f"redis-benchmark -h {SERVER} -a hunter2 -c 2 -n 100 -P 10 -t get"),
    "git clone over ssh": ("sshd", f"git -c core.sshCommand='{SSH}' clone -q {SERVER}:$PWD/repo $(mktemp -d -p .)"),
    "ngtcp2": ("quic", f"{QUIC}/small"),
    "ngtcp2, 1 MB": ("quic", f"{QUIC}/large"),
    "Chromium, HTTP/1.1": ("nginx", f"{CHROMIUM} http://{SERVER}:8080/index.html"),
    "Chromium, HTTP/2": ("nginx", f"{CHROMIUM} https://{SERVER}:8443/index.html"),
}


def shell(command: str, folder: Path) -> None:
    subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)


def write_site(folder: Path) -> None:
    """A page with a chain of imported style sheets, one of scripts, and 24 images."""
    www = folder / "www"
    www.mkdir(exist_ok=True)
    (www / "small").write_bytes(bytes(1000))
    (www / "large").write_bytes(bytes(10**6))
    for number in range(5):
        (www / f"{number}.css").write_text(f'@import "{number + 1}.css";' if number < 4 else "p {}")
        script = f"document.write('<script src={number + 1}.js></script>')"
        (www / f"{number}.js").write_text(script if number < 4 else "")
    images = "".join(f"<img src=small?{number}>" for number in range(24))
    (www / "index.html").write_text(
        f"<link rel=icon href=data:,><link rel=stylesheet href=0.css><script src=0.js></script>{images}"
    )
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    if not (folder / "cert.pem").exists():
        shell(f"openssl req -x509 {key} -out cert.pem -subj /CN=localhost", folder)


def server_command(name: str, folder: Path) -> tuple[list[str], int]:
    """Write a server's files, and give its command and port."""
    if name == "nginx":
        write_site(folder)
        (folder / "nginx.conf").write_text(NGINX)
        return ["nginx", "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"], 8443
    if name == "quic":
        write_site(folder)
        return ["gtlsserver", "-q", "-d", "www", SERVER, "4433", "key.pem", "cert.pem"], 4433
    if name == "redis":
        return ["redis-server", "--save", "", "--bind", SERVER, "--requirepass", "hunter2"], 6379
    if name == "sshd":
        shell("ssh-keygen -q -t ed25519 -N '' -f key && git init -q repo", folder)
        shell("git -C repo -c user.name=a -c user.email=a@b commit -q --allow-empty -m first", folder)
        options = [f"-oAuthorizedKeysFile={folder}/key.pub", "-oStrictModes=no", "-oPidFile=none"]
        sshd = f"/usr/sbin/sshd -De -f /dev/null -p 2222 -h {folder}/key {' '.join(options)}"
        return ["unshare", "--mount", "sh", "-c", f"mount -t tmpfs none /run; mkdir /run/sshd; exec {sshd}"], 2222
    queries = "select 'hunter2';\n" * 3
    (folder / "plain.sql").write_text(queries)
    (folder / "pipelined.sql").write_text(f"\\startpipeline\n{queries}\\endpipeline\n")
    shell(f"{' '.join(AS_NOBODY)} {POSTGRES}/initdb --no-sync -U alice data", folder)
    (folder / "data/pg_hba.conf").write_text("host all all all trust\n")
    return [*AS_NOBODY, f"{POSTGRES}/postgres", "-D", "data", "-h", SERVER, "-k", ""], 5432


def start_server(link: LiveLink, name: str, folder: Path) -> None:
    argv, port = server_command(name, folder)
    process = link.server.start(argv, cwd=folder)
    wait_listening(link.server, port, process, 30)


def measure(name: str, rtt_ms: int, capture: Path) -> float:
    """Run a client twice, as two hosts, and give the seconds of the quicker."""
    server, command = CLIENTS[name]
    times_s = []
    with tempfile.TemporaryDirectory() as folder, open_link(record=True, clients=2, rtt=f"{rtt_ms}ms") as link:
        start_server(link, server, Path(folder))
        for client in link.clients:
            process = client.start(["sh", "-c", command], cwd=Path(folder))
            assert process.wait(120) == 0, process.errors()
            times_s.append(process.running_time_s())
        time.sleep(1.2 * rtt_ms / 1000)
        link.audit()  # which ends the recording
        shutil.copy(link.folder / "client.pcap", capture)
    return min(times_s)


def compare(name: str, folder: Path, rtts_ms: tuple[int, int] = (100, 800)) -> tuple[list[str], float]:
    """A client's count and pacing at each round trip, and the slope of its time between them."""
    paths, times_s = [], []
    for rtt_ms in rtts_ms:
        capture = folder / f"{name.replace('/', '')} at {rtt_ms}.pcap"
        times_s.append(measure(name, rtt_ms, capture))
        paths.append(count_rounds(capture, client="10.77.1.3", words=False))
    counts = [f"{path.round_trips} + {with_pacing_from_levels(path, paths).paced_round_trips:.1f}" for path in paths]
    return counts, 1000 * (times_s[1] - times_s[0]) / (rtts_ms[1] - rtts_ms[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as captures:
        for client in sys.argv[1:] or CLIENTS:
            found, slope = compare(client, Path(captures))
            print(f"{client}: counted {' and '.join(found)}, slope {slope:.1f}", flush=True)
