"""Other programs that the tests run, and plain HTTP."""

import subprocess
import urllib.request

from . import CHECKOUT


def tool(name: str) -> str:
    """The program's path. It is fetched if need be."""
    script = CHECKOUT / "integration/cluster/tool.sh"
    return subprocess.run([script, name], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def get(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
        return str(response.read().decode())
