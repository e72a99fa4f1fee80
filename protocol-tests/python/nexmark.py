"""Answers a Nexmark query in SQLite. Reads {"person": [...], "auction": [...], "bid": [...]} and prints JSON lines."""

import json
import sqlite3
import sys

TABLES: dict[str, list[str]] = {
    "person": ["id", "name", "state", "ts"],
    "auction": ["id", "seller", "category", "expires", "ts"],
    "bid": ["auction", "bidder", "price", "ts"],
}

QUERIES: dict[str, str] = {
    "q5": """
        WITH hop(back) AS (VALUES (0), (2000), (4000), (6000), (8000)),
        counts AS (SELECT ts / 2000 * 2000 - back AS window_start, auction, count(*) AS count FROM bid, hop GROUP BY 1, 2),
        ranked AS (SELECT *, rank() OVER (PARTITION BY window_start ORDER BY count DESC) AS place FROM counts)
        SELECT window_start, auction, count FROM ranked WHERE place = 1""",
    "q7": """
        WITH ranked AS (SELECT *, rank() OVER (PARTITION BY ts / 10000 ORDER BY price DESC) AS place FROM bid)
        SELECT ts / 10000 * 10000 AS window_start, auction, bidder, price FROM ranked WHERE place = 1""",
    "q8": """
        SELECT DISTINCT p.ts / 10000 * 10000 AS window_start, p.id, name
        FROM person p JOIN auction a ON a.seller = p.id AND a.ts / 10000 = p.ts / 10000""",
    "q9": """
        WITH ranked AS (
            SELECT b.*, row_number() OVER (PARTITION BY a.id ORDER BY price DESC, b.ts, bidder) AS place
            FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires)
        SELECT auction, bidder, price FROM ranked WHERE place = 1""",
    "q11": """
        WITH gaps AS (SELECT bidder, ts, coalesce(ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts) > 10000, 1) AS opens FROM bid),
        numbered AS (SELECT *, sum(opens) OVER (PARTITION BY bidder ORDER BY ts) AS session FROM gaps)
        SELECT bidder, min(ts) AS start, max(ts) + 10000 AS "end", count(*) AS count FROM numbered GROUP BY bidder, session""",
    "q20": """
        SELECT auction, bidder, price, b.ts, seller FROM bid b JOIN auction a ON a.id = b.auction WHERE category = 10""",
    "asof": """
        SELECT bidder, ts, (SELECT state FROM person p WHERE p.id = bidder AND p.ts <= b.ts ORDER BY p.ts DESC, p.rowid DESC) AS state
        FROM bid b""",
}


def main() -> None:
    events = json.load(sys.stdin)
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    for table, columns in TABLES.items():
        database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join(':' + c for c in columns)})", events[table])
    database.execute("CREATE INDEX people ON person (id, ts)")
    for row in database.execute(QUERIES[sys.argv[1]]):
        print(json.dumps(dict(row)))


main()
