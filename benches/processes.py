"""Running a peer, and reading what it costs. Linux only."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from peers import Peer


def usage(group: int) -> tuple[float, int]:
    """CPU seconds and summed peak RSS bytes of the live processes in a process group."""
    ticks = peak = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            stat = (process / "stat").read_text().rpartition(")")[2].split()
            if int(stat[2]) == group:
                peak += int((process / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024
                ticks += sum(map(int, stat[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK"), peak


def stop(group: int, how: signal.Signals) -> None:
    """Signal a process group that we started and wait up to a minute for it to end."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, how)
    deadline = time.monotonic() + 60
    while usage(group)[1] and time.monotonic() < deadline:
        time.sleep(0.05)


@contextlib.contextmanager
def running(peer: Peer, home: Path, work: Path) -> Iterator[tuple[int, float]]:
    """Run the peer; yield its process group and the seconds it took to answer."""
    argv, env = peer.command(home, work / "data")
    env |= {"PATH": f"{home}/bin:{os.defpath}", "HOME": str(work), "DO_NOT_TRACK": "true"}
    began = time.monotonic()
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(argv, env=env, cwd=work, stdout=log, stderr=log, start_new_session=True)
    try:
        while True:
            with contextlib.suppress(OSError):
                peer.probe()
                break
            if server.poll() is not None or time.monotonic() > began + 180:
                sys.exit(f"the peer did not start; see {log.name}")
            time.sleep(0.02)
        yield server.pid, round(time.monotonic() - began, 2)
    finally:
        stop(server.pid, signal.SIGTERM)
        stop(server.pid, signal.SIGKILL)
        server.wait()


def settle(peer: Peer, want: int, patience: float, timeout: float) -> tuple[int, float]:
    """Poll until `want` spans are counted or the count stalls; return it and when it was reached."""
    seen, changed, began = -1, time.monotonic(), time.monotonic()
    while True:
        asked, count, now = time.monotonic(), peer.count(), time.monotonic()
        if count != seen:
            seen, changed = count, now
        if seen >= want or now > changed + patience or now > began + timeout:
            return seen, changed
        time.sleep(min(max(0.02, (now - began) / 20, (now - asked) * 5), 2))  # keeps polling a small share


def disk(directory: Path) -> int:
    return sum(f.stat().st_size for f in directory.rglob("*") if f.is_file())


def isolate() -> None:
    """Run this command again in a new network namespace that has only loopback."""
    if not os.environ.get("PEERS_ISOLATED"):
        unshare = ["unshare", "-n" if os.geteuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        env = os.environ | {"PEERS_ISOLATED": "1", "no_proxy": "*"}
        os.execvpe("unshare", [*unshare, sys.executable, *sys.argv], env)
