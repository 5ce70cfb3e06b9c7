#!/usr/bin/env python3
"""Serve ClickHouse's own HTTP and native listeners on loopback, from the chdb-core wheel.

Runs in the foreground until signalled; it is ready when GET /ping answers. Users: `default`
(no password), and with the password `test`: `writer`, `reader` (readonly=1) and each `--user`.

`--install` puts the wheel into target/clickhouse, whose Python then runs this script. It is the real
engine, as clickhouse-local, and so has no Keeper: no replication and no ON CLUSTER.
"""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import escape

HOME = Path(__file__).resolve().parent.parent / "target/clickhouse"
# Pinned, since only a private entry point of the wheel can listen.
WHEEL = "chdb-core==26.11.1"
LOCAL = "<networks><ip>127.0.0.1</ip></networks><quota>default</quota>"
CONFIG = """<clickhouse>
  <listen_host>127.0.0.1</listen_host><http_port>{http}</http_port><tcp_port>{tcp}</tcp_port>
  <send_crash_reports><enabled>false</enabled></send_crash_reports>
  <remote_servers><test>{shards}</test><twin>{shards}</twin></remote_servers>
  <users_config>config.xml</users_config>
  <profiles><default/><reader><readonly>1</readonly></reader></profiles>
  <quotas><default/></quotas>
  <users>
    <default><password/><profile>default</profile>{local}</default>
    <writer><password>test</password><profile>default</profile>{local}</writer>
    <reader><password>test</password><profile>reader</profile>{local}</reader>
    {users}
  </users>
</clickhouse>
"""
# The listeners live as long as this script of queries does, so its last query never ends.
SERVE = """SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;
SELECT sum(sleep(1)) FROM system.numbers SETTINGS max_block_size = 1"""


def install() -> None:
    if not (HOME / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", HOME], check=True)
    subprocess.run([HOME / "bin/pip", "install", "--quiet", "--no-deps", WHEEL], check=True)


def shard_xml(ports: str) -> str:
    replica = "<replica><host>127.0.0.1</host><port>{}</port></replica>"
    return f"<shard>{''.join(replica.format(int(port)) for port in ports.split(','))}</shard>"


def user_xml(name: str, *grants: str) -> str:
    queries = "".join(f"<query>{escape(grant)}</query>" for grant in grants)
    login = f"<password>test</password><profile>default</profile>{LOCAL}"
    return f"<{name}>{login}<grants>{queries}</grants></{name}>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, nargs="?", help="holds the config and the data")
    parser.add_argument("--install", action="store_true")
    parser.add_argument("--http", type=int, default=18423)
    parser.add_argument("--tcp", type=int, default=18424)
    parser.add_argument(
        "--shards",
        nargs="*",
        default=[],
        help="native ports of the clusters `test` and `twin`; commas join the replicas of one shard",
    )
    parser.add_argument(
        "--user",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "GRANT"),
        help="a user with only these grants, each a GRANT statement without its TO",
    )
    args = parser.parse_args()
    if args.install:
        return install()
    if args.dir is None:
        parser.error("give a folder, or --install")
    shards = "".join(shard_xml(ports) for ports in args.shards or [str(args.tcp)])
    users = "".join(user_xml(*user) for user in args.user)

    # Imported first: its start-up probe must not see our config.
    from chdb import _chdb  # type: ignore[import-not-found]

    args.dir.mkdir(parents=True, exist_ok=True)
    os.chdir(args.dir)  # clickhouse-local reads ./config.xml
    config = CONFIG.format(http=args.http, tcp=args.tcp, shards=shards, users=users, local=LOCAL)
    Path("config.xml").write_text(config)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Only this entry point runs clickhouse-local; chdb.connect() and chdb.query() cannot listen.
    _chdb.query(SERVE, "TabSeparated", path=str(Path("data").resolve()))


if __name__ == "__main__":
    main()
