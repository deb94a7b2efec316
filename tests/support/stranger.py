"""Another user of the machine, who tries a program's own files and ports."""

import json
import os
import subprocess
import sys
from pathlib import Path

_NOBODY = 65534
# It needs only the standard library, because that user may not be able to read our environment.
_TRY_EVERYTHING = """
import http.client, json, os, socket, ssl, sys

files, ports, requests = json.load(sys.stdin)

def answer(port, method, path, host):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, "{}" if method == "POST" else None, {"Host": f"{host}:{port}"})
        return connection.getresponse().status
    except (OSError, http.client.HTTPException):
        return None

def is_greeted_over_tls(port):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        return bool(context.wrap_socket(socket.create_connection(("127.0.0.1", port), 2)).recv(1))
    except OSError:
        return False

print(json.dumps({
    "readable": [each for each in files if os.access(each, os.R_OK)],
    "answers": [[port, *each[1:], answer(port, *each)] for port in ports for each in requests],
    "greeted": [port for port in ports if is_greeted_over_tls(port)],
}))
"""
_API = ("/api/flow_runs/filter", "/api/deployments/", "/api/block_documents/filter", "/api/logs/filter")
_PAGES = (
    "/",
    "/?token=",
    "/reports/tickets/1",
    "/status",
    "/info/logs.html",
    "/json/identity.json",
    "/metrics",
)
_REQUESTS = [
    *(("POST", path, "127.0.0.1") for path in _API),
    *(("GET", path, "127.0.0.1") for path in (*_PAGES, "/api/2.0/mlflow/registered-models/search")),
    ("GET", "/", "example.org"),
]


def assert_kept_out(program, home, shows_prefects_ui=False):
    """All folders above the home must be open to everyone."""
    (control := home.with_name("open.txt")).touch()
    control.chmod(0o644)
    files, ports = (
        [str(each) for each in (control, *home.rglob("*")) if each.is_file()],
        program.listening_ports(),
    )
    is_other_user = os.geteuid() == 0 and Path("/usr/bin/python3").exists()
    other = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if is_other_user else {}
    command = ["/usr/bin/python3" if is_other_user else sys.executable, "-I", "-c", _TRY_EVERYTHING]
    asked = json.dumps([files, sorted(ports), _REQUESTS])
    found = json.loads(subprocess.check_output(command, input=asked, text=True, cwd="/", **other))

    assert len(files) > 5 and not home.stat().st_mode & 0o077
    assert found["readable"] == [str(control)] or not is_other_user
    assert found["greeted"] == []
    statuses = {}
    for port, path, host, status in found["answers"]:
        statuses.setdefault(port, {})[path, host] = status
    # The scheduler, a worker and its nanny speak only TLS. Prefect and the dashboard ask for a login.
    assert sum(not any(own.values()) for own in statuses.values()) >= 3
    assert sum(own[_API[0], "127.0.0.1"] == 401 for own in statuses.values()) >= 2
    admitted = [(port, path, host) for port, path, host, status in found["answers"] if (status or 400) < 400]
    # The files of Prefect's UI are the same for everyone. All that it shows comes from the API.
    assert len({port for port, _, _ in admitted}) == shows_prefects_ui, admitted
    assert all(path in _PAGES and host == "127.0.0.1" for _, path, host in admitted), admitted
    commands = " ".join(word for each in program.family() for word in each.cmdline())
    assert "token=" not in commands and "chunkwise:" not in commands
