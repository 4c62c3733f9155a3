"""Checks that three readers find in a table what Python's csv module finds in the IEEE's oui.csv.

Usage: oui.py FILE TABELLA CBT, with the file imported into the table `oui`.
"""

import ast
import csv
import json
import re
import subprocess
import sys

from google.auth.credentials import AnonymousCredentials
from google.cloud import bigtable
from google.cloud.bigtable.row_set import RowSet

PREFIX = "0"
Rows = dict[str, dict[str, str]]


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.decode()


def from_file(path: str) -> Rows:
    with open(path, encoding="utf-8", newline="") as file:
        rows = {record.pop("Assignment"): record for record in csv.DictReader(file)}
    return {key: cells for key, cells in rows.items() if key.startswith(PREFIX)}


def from_tabella(program: str) -> Rows:
    lines = output(program, "scan", "oui", "--prefix", PREFIX, "--format", "jsonl")
    rows = map(json.loads, lines.rstrip("\n").split("\n"))
    return {row["key"]: {it["qualifier"]: it["value"] for it in row["cells"]} for row in rows}


def from_cbt(program: str) -> Rows:
    """cbt prints each value as a quoted Go string, whose escapes are also Python's."""
    flags = ["-creds=/dev/null", "-project=local", "-instance=local"]
    text = output(program, *flags, "read", "oui", f"prefix={PREFIX}")
    rows = {}
    for block in text.split("-" * 40 + "\n")[1:]:
        cells = re.findall(r'^  cf:(.*?) +@ .*\n    (".*")$', block, re.MULTILINE)
        rows[block.partition("\n")[0]] = {name: ast.literal_eval(value) for name, value in cells}
    return rows


def from_python_client() -> Rows:
    client = bigtable.Client(project="local", credentials=AnonymousCredentials())
    keys = RowSet()
    keys.add_row_range_with_prefix(PREFIX)
    return {
        row.row_key.decode(): {
            name.decode(): cells[0].value.decode() for name, cells in row.cells["cf"].items()
        }
        for row in client.instance("local").table("oui").read_rows(row_set=keys)
    }


def main(path: str, tabella: str, cbt: str) -> None:
    expected = from_file(path)
    assert len(expected) > 10_000
    assert from_tabella(tabella) == expected
    assert from_cbt(cbt) == expected
    assert from_python_client() == expected
    print(f"oui.csv: the same {len(expected)} rows from tabella, cbt and the Python client")


if __name__ == "__main__":
    main(*sys.argv[1:])
