"""One of the network namespaces of integration/cluster/namespaces.sh, and the proxy that runs in it."""

import signal
import subprocess
from pathlib import Path

from .proxy import BINARY
from .waiting import eventually


class Machine:
    def __init__(self, number: int, directory: Path) -> None:
        self.inside = ["ip", "netns", "exec", f"node{number}"]
        self._directory = directory / f"machine{number}"
        self._directory.mkdir()
        self._config = self._directory / "proxy.toml"
        self._proxy: subprocess.Popen[bytes] | None = None
        self._starts = 0

    def run(self, *command: object) -> str:
        return subprocess.run([*self.inside, *map(str, command)], check=True, stdout=subprocess.PIPE, text=True).stdout

    def colocate(self, yaml: Path, *options: str) -> str:
        """Saves what `colocate` prints as the proxy's settings, with a quicker stop, and gives it."""
        printed = self.run(BINARY, "colocate", yaml, *options)
        self._config.write_text(f'shutdown = {{ grace = "0s", drain = "4s" }}\n{printed}')
        return printed

    def start_proxy(self) -> subprocess.Popen[bytes]:
        """Like the systemd unit, always with --take-over."""
        self._starts += 1
        command = [*self.inside, "env", f"XDG_STATE_HOME={self._directory}", str(BINARY), "run", "--take-over"]
        with self._log.open("w") as stderr:
            self._proxy = subprocess.Popen([*command, "--config", str(self._config)], stderr=stderr)
        self.await_log("listening")
        return self._proxy

    @property
    def _log(self) -> Path:
        return self._directory / f"proxy{self._starts}.log"

    def await_log(self, message: str) -> None:
        def check() -> None:
            if self._proxy and self._proxy.poll() is not None:
                raise RuntimeError(f"the proxy exited: {self._log.read_text()}")
            assert f'"message":"{message}"' in self._log.read_text()

        eventually(check)

    def await_exit(self) -> int:
        proxy, self._proxy = self._proxy, None
        assert proxy
        return proxy.wait(60)

    def stop_proxy(self, how: signal.Signals = signal.SIGTERM) -> None:
        proxy, self._proxy = self._proxy, None
        if proxy:
            proxy.send_signal(how)
            assert proxy.wait(60) == (-how if how == signal.SIGKILL else 0)

        def has_no_rules() -> None:
            assert self.run("nft", "list", "ruleset") == ""

        eventually(has_no_rules)

    def upgrade_proxy(self) -> None:
        old = self._proxy
        assert old
        self.start_proxy()
        old.send_signal(signal.SIGUSR2)
        assert old.wait(60) == 0
