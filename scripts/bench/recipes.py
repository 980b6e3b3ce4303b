"""How to run the real programs on the files in deploy/dns/. The benchmark and the tests share it."""

import os
import shutil
from pathlib import Path

RECIPES = Path(__file__).resolve().parents[2] / "deploy/dns"
DNS_PORT = 8600
PROXY_PORTS = {"haproxy": 8080, "nginx": 8081}
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dmfpeer")


def find_program(name):
    """Its path, or None. What scripts/routing-programs has cached comes first."""
    folders = [_CACHE / "routing/bin", _CACHE / "resolved/lib/systemd", *os.get_exec_path(), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def haproxy(config=RECIPES / "haproxy.cfg"):
    return [find_program("haproxy"), "-db", "-n", "256", "-f", str(config)]


def nginx(folder, http=f'include "{RECIPES}/nginx.conf";'):
    """One process, with `http` as its http block and all of its files in the folder."""
    folder.mkdir(exist_ok=True)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
    (config := folder / "nginx.conf").write_text(
        "daemon off; master_process off; user root; pid pid; error_log stderr; events {}\n"
        f"http {{ access_log off; {paths}{http} }}"
    )
    return [find_program("nginx"), "-e", "stderr", "-p", str(folder), "-c", str(config)]
