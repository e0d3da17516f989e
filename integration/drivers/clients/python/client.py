"""The Python driver behind the protocol of ../README.md."""

import gc
import json
import os
import ssl
import sys
import threading
import time
from functools import cache
from typing import Any

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, ResultSet, Session
from cassandra.query import BatchStatement, PreparedStatement

Message = dict[str, Any]


def read_pages(result: ResultSet) -> Message:
    values: list[str] = []
    pages = 1
    while True:
        for first, *_ in result.current_rows:
            values.append(json.dumps(first) if isinstance(first, bool) else str(first))
        if not result.has_more_pages:
            return {"values": values, "pages": pages}
        result.fetch_next_page()
        pages += 1


def paced(session: Session, statement: PreparedStatement, count: int, per_second: int) -> Message:
    # Collecting among so many exceptions would pause this client, and move answers into the next second.
    gc.disable()
    millis = [0] * count
    outcomes: list[object] = [None] * count
    ended = threading.Semaphore(0)
    start = time.monotonic()

    def end(outcome: object, number: int) -> None:
        millis[number] = int((time.monotonic() - start) * 1000)
        outcomes[number] = outcome
        ended.release()

    for number in range(count):
        time.sleep(max(0, start + number / per_second - time.monotonic()))
        session.execute_async(statement, [str(number)]).add_callbacks(end, end, (number,), errback_args=(number,))
    for _ in range(count):
        ended.acquire()
    # The driver may call back before it has added the node's answer to the exception, so that is read only now.
    failures = [repr(outcome) if isinstance(outcome, Exception) else "" for outcome in outcomes]
    return {"millis": millis, "failures": failures}


def main() -> None:
    host, port, user, password, _datacenter = sys.argv[1:]
    options: Message = {}
    if protocol := os.environ.get("CQL_PROTOCOL"):
        options["protocol_version"] = int(protocol)
    if compression := os.environ.get("CQL_COMPRESSION"):
        options["compression"] = False if compression == "none" else compression
    if stem := os.environ.get("CQL_TLS"):
        options["ssl_context"] = ssl.create_default_context(cafile=f"{os.path.dirname(stem)}/ca.pem")
        options["ssl_context"].load_cert_chain(f"{stem}.pem", f"{stem}.key")
    cluster = Cluster([host], port=int(port), auth_provider=PlainTextAuthProvider(user, password), **options)
    session = cluster.connect(wait_for_all_pools=True)

    @cache
    def prepare(cql: str) -> PreparedStatement:
        return session.prepare(cql)

    def run(command: Message) -> Message:
        match command["op"]:
            case "query":
                return read_pages(session.execute(command["cql"]))
            case "execute":
                bound = prepare(command["cql"]).bind(command["values"])
                bound.fetch_size = command["page_size"]
                return read_pages(session.execute(bound))
            case "batch":
                batch = BatchStatement()
                for row in command["rows"]:
                    batch.add(prepare(command["cql"]), row)
                session.execute(batch)
                return {}
            case "paced":
                return paced(session, prepare(command["cql"]), command["count"], command["per_second"])
            case "nodes":
                return {"values": [str(node.endpoint) for node in cluster.metadata.all_hosts()]}
            case "columns":
                table = cluster.metadata.keyspaces[command["keyspace"]].tables[command["table"]]
                return {"values": list(table.columns)}
        raise ValueError(f"unknown op {command['op']}")

    print("{}", flush=True)
    for line in sys.stdin:
        try:
            answer = run(json.loads(line))
        except Exception as error:
            answer = {"error": type(error).__name__, "message": str(error)}
        print(json.dumps(answer), flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    main()
