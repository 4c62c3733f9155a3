"""Tabella's tables and trees in Apache Spark.

The `tabella` program does the talking, so the driver and every executor must have it.
"""

from tabella_spark.jobs import reduce_tree, word_count
from tabella_spark.source import register

__all__ = ["reduce_tree", "register", "word_count"]
