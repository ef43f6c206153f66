"""Run by FLINK_PYTHON: prints the events that Flink's MATCH_RECOGNIZE takes per CPU-second.

The events come from a CSV file and the matches go nowhere. The second figure leaves out what the same job spends
without the pattern, on starting and on reading the file.
"""

import json
import os
import sys
from pathlib import Path

from pyflink.java_gateway import get_gateway
from pyflink.table import EnvironmentSettings, TableEnvironment

# A step of MATCH_RECOGNIZE follows at once, so other events between two steps need a variable of their own.
PATTERN = """
SELECT actor, ended FROM (SELECT * FROM events WHERE kind IN ('A', 'B', 'C')) MATCH_RECOGNIZE (
    PARTITION BY actor ORDER BY happened MEASURES C.millis AS ended
    ONE ROW PER MATCH AFTER MATCH SKIP PAST LAST ROW
    PATTERN (A X*? B Y*? C) WITHIN INTERVAL '10' MINUTE
    DEFINE A AS A.kind = 'A', B AS B.kind = 'B', C AS C.kind = 'C'
)
"""
READING = "SELECT actor, millis FROM events WHERE kind = 'none'"


def java_cpu_seconds():
    pid = get_gateway().jvm.java.io.File("/proc/self").getCanonicalFile().getName()
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main(path, count):
    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    tables.get_config().set("parallelism.default", "1")
    tables.execute_sql(
        f"""CREATE TABLE events (
            millis BIGINT, actor STRING, kind STRING, amount DOUBLE,
            happened AS TO_TIMESTAMP_LTZ(millis, 3), WATERMARK FOR happened AS happened - INTERVAL '5' SECOND
        ) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv')"""
    )
    tables.execute_sql("CREATE TABLE nowhere (actor STRING, ended BIGINT) WITH ('connector' = 'blackhole')")

    def cost(query):
        before = java_cpu_seconds()
        tables.execute_sql(f"INSERT INTO nowhere {query}").wait()
        return java_cpu_seconds() - before

    # The first run of each warms the compiler.
    _, _, reading, matching = map(cost, (READING, PATTERN, READING, PATTERN))
    print(json.dumps({"whole": count / matching, "pattern": count / max(matching - reading, 1e-3)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
