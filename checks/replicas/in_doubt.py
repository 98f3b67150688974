"""A write that was committed just before a crash, and never confirmed, is not made twice."""

from concurrent.futures import ThreadPoolExecutor

from cluster import Json, Replica, control_postgres, new_database, sql, two_replicas, wait_until


def run_through_crash(replica: Replica, path: str, body: Json) -> Json:
    # A commit that waits for a standby is on disk already, and the client has not been told.
    sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    control_postgres("restart")
    sql("ALTER SYSTEM RESET synchronous_standby_names")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(replica.must, "POST", path, body)
        waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        wait_until("a commit waits", lambda: sql(waiting))
        control_postgres("restart", "--mode", "immediate")
        assert reply.result().get("stored") is not False, reply.result()
        return reply.result()


with two_replicas(new_database("in_doubt")) as (first, second):
    # An agent's first write is the booking of a model call, and a tool's is the run.
    runs = [
        run_through_crash(first, "/agents/clerk/runs", {"input": "INV-7"}),
        run_through_crash(first, "/tools/getInvoice/runs", {"args": {"id": "INV-7"}}),
    ]
    [row] = second.must("GET", "/usage")["rows"]
    assert (row["calls"], row["usage"]["total_tokens"]) == (2, 30), row
    calls = second.must("GET", "/events?kinds=tool")["events"]
    assert [it["debugId"] for it in calls] == [it["debugId"] for it in runs], calls
