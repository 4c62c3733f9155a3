"""The data source `tabella`: a DataFrame row for each cell."""

import itertools
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pyspark.sql import Row, SparkSession
from pyspark.sql import datasource as spark
from pyspark.sql.types import StructType

from tabella_spark._program import Program, from_json, to_json

SCHEMA = "key binary, family string, qualifier binary, timestamp long, value binary"
_CELLS_PER_LINE = 1_000


def register(session: SparkSession) -> None:
    """Makes `format("tabella")` known to a session."""
    session.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    session.dataSource.register(Source)


class Source(spark.DataSource):
    """Its options are `table`, the connection flags, `versions` and `program`."""

    @classmethod
    def name(cls) -> str:
        return "tabella"

    def schema(self) -> str:
        return SCHEMA

    def reader(self, schema: StructType) -> "Reader":
        if schema.names != [column.split()[0] for column in SCHEMA.split(", ")]:
            raise ValueError(f"The schema of a table is always: {SCHEMA}")
        return Reader(self.options)

    def writer(self, schema: StructType, overwrite: bool) -> "Writer":
        if overwrite:
            raise ValueError('Cells are added to a table: use mode("append")')
        if missing := {"key", "family", "qualifier", "value"} - set(schema.names):
            raise ValueError(f"These columns are missing: {sorted(missing)}")
        return Writer(self.options)


def _table(options: Mapping[str, str]) -> str:
    if table := options.get("table") or options.get("path"):
        return table
    raise ValueError("The option `table` is missing")


def _as_bytes(value: Any) -> bytes:
    return bytes(value) if isinstance(value, bytes | bytearray) else str(value).encode()


class Reader(spark.DataSourceReader):
    """A partition for each split, cut down to the keys that the query's filters allow."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._program, self._table = Program(options), _table(options)
        self._flags = [f"--versions={options['versions']}"] if "versions" in options else []
        self._start = b""
        self._end: bytes | None = None

    def pushFilters(self, filters: list[spark.Filter]) -> Iterable[spark.Filter]:
        """Spark still applies every filter, so the range only has to be wide enough."""
        for condition in filters:
            if getattr(condition, "attribute", None) != ("key",):
                continue
            if isinstance(condition, spark.GreaterThan | spark.GreaterThanOrEqual | spark.EqualTo):
                self._start = max(self._start, _as_bytes(condition.value))
            if isinstance(condition, spark.LessThan | spark.LessThanOrEqual | spark.EqualTo):
                end = _as_bytes(condition.value) + b"\0"
                self._end = min(self._end or end, end)
        return filters

    def partitions(self) -> list[spark.InputPartition]:
        partitions = []
        for split in map(json.loads, self._program.output(["splits"], self._table).splitlines()):
            start = max(self._start, from_json(split["start"]))
            end = min(filter(None, [self._end, from_json(split["end"])]), default=b"")
            if not end or start < end:
                bounds = json.dumps({"start": to_json(start), "end": to_json(end)})
                partitions.append(spark.InputPartition(bounds))
        return partitions or [spark.InputPartition(None)]

    def read(self, partition: spark.InputPartition) -> Iterator[tuple[Any, ...]]:
        if partition.value is None:
            return
        scan = ["scan", "--format=jsonl", f"--split={partition.value}", *self._flags]
        with self._program.start(scan, self._table) as (_, lines):
            for row in map(json.loads, lines):
                key = from_json(row["key"])
                for cell in row["cells"]:
                    qualifier, value = from_json(cell["qualifier"]), from_json(cell["value"])
                    yield key, cell["family"], qualifier, cell["timestamp"], value


class Writer(spark.DataSourceWriter):
    """Cells without a timestamp get the job's, so a task that is run again replaces its own."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._program, self._table = Program(options), _table(options)
        self._timestamp = time.time_ns() // 1_000_000 * 1_000

    def write(self, iterator: Iterator[Row]) -> spark.WriterCommitMessage:
        with self._program.start(["import", "--merge"], self._table, "-") as (lines, _):
            for key, rows in itertools.groupby(iterator, lambda row: row["key"]):
                while cells := [self._cell(it) for it in itertools.islice(rows, _CELLS_PER_LINE)]:
                    line = {"key": to_json(_as_bytes(key)), "cells": cells}
                    lines.write(json.dumps(line).encode() + b"\n")
        return spark.WriterCommitMessage()

    def _cell(self, row: Row) -> dict[str, Any]:
        fields = row.asDict()
        if any(fields[name] is None for name in ("key", "family", "qualifier", "value")):
            raise ValueError("Only a cell's timestamp may be null")
        timestamp = fields.get("timestamp")
        return {
            "family": fields["family"],
            "qualifier": to_json(_as_bytes(fields["qualifier"])),
            "timestamp": self._timestamp if timestamp is None else timestamp,
            "value": to_json(_as_bytes(fields["value"])),
        }
