"""Ready-made jobs. `options` are those of the data source, such as `server`."""

from typing import Literal

from pyspark.sql import SparkSession
from pyspark.sql import functions as f

from tabella_spark._program import Program
from tabella_spark.source import register


def word_count(session: SparkSession, source: str, target: str, **options: str) -> None:
    """Counts the words in a table's newest cells. Each becomes a row with the cell `counts:n`."""
    register(session)
    cells = session.read.format("tabella").options(**options, table=source, versions="1").load()
    # Latin-1 gives every byte a character of its own, so nothing is really decoded.
    words = f.explode(f.split(f.decode("value", "ISO-8859-1"), r"[ \t-\r]+")).alias("word")
    counts = cells.select(words).where("word != ''").groupBy("word").count()
    rows = counts.select(
        f.encode("word", "ISO-8859-1").alias("key"),
        f.lit("counts").alias("family"),
        f.lit("n").alias("qualifier"),
        f.col("count").alias("value"),
    )
    rows.write.format("tabella").options(**options, table=target).mode("append").save()


def reduce_tree(
    session: SparkSession,
    tree: str,
    reduction: Literal["height", "size", "sum", "count"],
    value: str | None = None,
    **options: str,
) -> int:
    """Maps a stored tree's fragments on the executors, and reduces them on the driver.

    Both steps are the Rust code of `tabella tree`. `count` needs a `value`.
    """
    program, operands = Program(options), [tree] if value is None else [tree, value]

    def step(name: str, given: bytes = b"") -> bytes:
        return program.output(["tree", reduction, f"--step={name}"], *operands, given=given)

    generation, parts = int(step("plan")), 2 * session.sparkContext.defaultParallelism
    tasks = session.sparkContext.parallelize(range(parts), parts)
    mapped = tasks.map(lambda part: step(f"map {generation} {part} {parts}")).collect()
    return int(step("reduce", b"".join(mapped)))
