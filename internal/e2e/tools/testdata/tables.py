"""Writes and reads tables with pyarrow and DuckDB: tables.py FUNCTION DIR [ARG]."""

import random
import sys

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.orc as orc
import pyarrow.parquet as pq

ROWS = 20_000
TABLE = pa.table({
    "id": range(ROWS),
    "text": [f"row {i}" for i in range(ROWS)],
    "part": [f"p{i % 5}" for i in range(ROWS)],
})
COLUMNS = ["c7", "c31"]


def write(root):
    ds.write_dataset(TABLE, f"{root}/arrow", format="parquet", partitioning=["part"], partitioning_flavor="hive")
    duckdb.register("source", TABLE)
    duckdb.sql(f"copy source to '{root}/duck' (format parquet, partition_by (part))")
    orc.write_table(TABLE, f"{root}/table.orc")
    check(root)


def check(root):
    def same(table):
        assert table.select(TABLE.column_names).sort_by("id").to_pylist() == TABLE.to_pylist()

    for name in "arrow", "duck":
        same(ds.dataset(f"{root}/{name}", partitioning="hive").to_table())
        same(pa.table(duckdb.sql(f"from read_parquet('{root}/{name}/*/*.parquet', hive_partitioning = true)")))
    same(orc.read_table(f"{root}/table.orc"))


def write_wide(root, groups):
    """Writes 50 columns, of 1 MiB in each row group, and prints the size of COLUMNS."""
    size = 1 << 20
    column = pa.Array.from_buffers(pa.int64(), size // 8, [None, pa.py_buffer(random.Random(1).randbytes(size))])
    group = pa.table({f"c{i}": column for i in range(50)})
    with pq.ParquetWriter(f"{root}/wide.parquet", group.schema, use_dictionary=False, compression="none") as writer:
        for _ in range(int(groups)):
            writer.write_table(group)
    print(size * len(COLUMNS) * int(groups))


def read_wide(root):
    pa.set_cpu_count(8)
    pa.set_io_thread_count(8)
    first, second = pq.read_table(f"{root}/wide.parquet", columns=COLUMNS).columns
    assert len(first) > 0 and first.equals(second)


globals()[sys.argv[1]](*sys.argv[2:])
