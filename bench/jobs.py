"""Word count and trees, against DuckDB and Spark. Usage: jobs.py LINUX_SOURCE_ARCHIVE"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import tabella_spark
from pyspark.sql import SparkSession
from pyspark.sql import functions as f

TABELLA = os.environ["TABELLA"]
THREADS = 2
SPACE = r"[ \t\n\x0b\x0c\r]+"
NODES = 10_000_000
SMALL_MEMORY_MIB = 128


@dataclass
class Run:
    output: str
    seconds: float
    peak_mib: float

    def number(self, name: str) -> float:
        return float(re.findall(rf"{name}[ =]([\d.]+)", self.output)[0])


def tabella(*arguments: object, cores: int = THREADS) -> Run:
    command = ["taskset", "--cpu-list", f"0-{cores - 1}", TABELLA, *map(str, arguments)]
    began = time.monotonic()
    # GNU time, because a child's peak would otherwise start at this process's own.
    command = ["time", "--format=peak=%M", *command]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    run = Run(done.stdout + done.stderr, time.monotonic() - began, 0)
    run.peak_mib = run.number("peak") / 1024
    return run


@contextmanager
def server(folder: Path) -> Iterator[None]:
    command = [TABELLA, "serve", "--listen=127.0.0.1:0", f"--data={folder}", "--log=info"]
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "w") as sink:
        process = subprocess.Popen(command, stderr=sink)
        try:
            time.sleep(1)
            os.environ["TABELLA_SERVER"] = re.findall(r"serving on (\S+)", log.read())[0]
            yield
        finally:
            process.terminate()
            process.wait()


def report(what: str, figure: float, least: float = 0, most: float = 0) -> None:
    target = f"≥ {least:,g}" if least else f"≤ {most:,g}" if most else ""
    is_met = figure >= least and (not most or figure <= most)
    verdict = target and f"{target}: {'met' if is_met else '**missed**'}"
    print(f"| {what} | {figure:,.{2 if figure < 10 else 1 if figure < 100 else 0}f} | {verdict} |")


def timed(work: Callable[[], int], expected: float) -> float:
    began = time.monotonic()
    if (found := work()) != expected:
        sys.exit(f"a peer found {found}, and Tabella {expected}")
    return time.monotonic() - began


def unpack(archive: str, folder: Path) -> None:
    """Joins the C files, which the peers read faster as a few large ones, and only as UTF-8."""
    folder.mkdir()
    script = (
        'tar --extract --to-stdout --wildcards --file "$0" "*.[ch]" | iconv -c -f UTF-8 -t UTF-8'
        ' | tr -d "\\1" | split --line-bytes=64M - "$1/"'
    )
    subprocess.run(["bash", "-c", script, archive, folder], check=True)


def count(text: Path, memory_mib: int = 4096, cores: int = THREADS) -> Run:
    flags = ["--out=words", f"--threads={THREADS}", f"--memory={memory_mib}MiB"]
    return tabella("wordcount", text, *flags, cores=cores)


def merge_speed_up(text: Path) -> float:
    """One thread would build one tree, with nothing to merge. So two threads share one core."""
    one, two = (min(count(text, cores=n).number("merge") for _ in range(3)) for n in (1, 2))
    return one / two


def write_skewed(file: Path) -> None:
    """Nearly all of the keys lie in one sliver of the key space."""
    with file.open("w") as out:
        out.writelines(f"{'m' * 12 if n % 50 else ''}{n * 7919:x}\n" for n in range(8_000_000))


def count_words(spark: SparkSession, text: Path) -> None:
    ours = min((count(text) for _ in range(3)), key=lambda run: run.seconds)
    size = sum(file.stat().st_size for file in text.iterdir()) / 1e9
    report(f"Word count of {size:.1f} GB, stored, s", ours.seconds)

    def in_duckdb() -> int:
        database = duckdb.connect(config={"threads": THREADS})
        database.execute(
            r"""CREATE TABLE counts AS SELECT word, count(*) FROM (
                SELECT unnest(string_split(replace(replace(replace(replace(line,
                    chr(9), ' '), chr(11), ' '), chr(12), ' '), chr(13), ' '), ' ')) AS word
                FROM read_csv(?, columns = {'line': 'VARCHAR'}, delim = ?, quote = '', escape = '',
                    header = false, auto_detect = false, strict_mode = false)
            ) WHERE word != '' GROUP BY word ORDER BY word""",
            [f"{text}/*", "\x01"],
        )
        return len(database.table("counts"))

    def in_spark() -> int:
        words = spark.read.text(str(text)).select(f.explode(f.split("value", SPACE)).alias("word"))
        return words.where("word != ''").groupBy("word").count().where("count > 0").count()

    distinct = ours.number("distinct")
    report("DuckDB, times that", timed(in_duckdb, distinct) / ours.seconds, least=1)
    report("Spark, times that", timed(in_spark, distinct) / ours.seconds, least=10)
    peak = count(text, SMALL_MEMORY_MIB).peak_mib
    report(
        f"Peak memory, times `--memory {SMALL_MEMORY_MIB}MiB`", peak / SMALL_MEMORY_MIB, most=1.5
    )


def grow_trees(spark: SparkSession, file: Path) -> None:
    loads: dict[str, list[Run]] = {"rose": [], "binary": []}
    for seed in range(10):
        with file.open("w") as out:
            generate = [TABELLA, "tree", "generate", f"--nodes={NODES}", f"--seed={seed}"]
            subprocess.run(generate, stdout=out, check=True)
        loads["rose"].append(tabella("tree", "load", "rose", file, "--m=10000"))
        loads["binary"].append(tabella("tree", "load", "binary", file, "--m=10000", "--binary"))
    for form, papers in [("rose", 5384), ("binary", 2457)]:
        mean = statistics.mean(run.number("fragments") for run in loads[form])
        report(f"Fragments of a {form} tree, mean of ten", mean)
        report(f"Percent off the paper's {papers:,}", abs(mean / papers - 1) * 100, most=10)
    peak = max(run.peak_mib for runs in loads.values() for run in runs) * 2**20 / 1e6
    report("Peak memory to load a tree, MB", peak, most=500)

    ours = tabella("tree", "height", "binary")
    report("Its height, ms", ours.seconds * 1e3)
    height = int(ours.output.split()[0])

    def in_spark() -> int:
        return tabella_spark.reduce_tree(spark, "binary", "height", program=TABELLA)

    report("On Spark, first job, times that", timed(in_spark, height) / ours.seconds, least=10)
    report("On Spark, second job, times that", timed(in_spark, height) / ours.seconds, least=10)


def main(archive: str) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    print("\n## Jobs\n\n| | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name, server(Path(name, "data")):
        settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        settings |= {"spark.driver.memory": "8g", "spark.sql.shuffle.partitions": "8"}
        spark = SparkSession.builder.master(f"local[{THREADS}]").config(map={**settings})
        unpack(archive, Path(name, "text"))
        count_words(spark.getOrCreate(), Path(name, "text"))
        write_skewed(Path(name, "skewed"))
        for keys in ("text", "skewed"):
            speed_up = merge_speed_up(Path(name, keys))
            report(f"The merge phase on two cores, times as fast: {keys}", speed_up, least=1.7)
        grow_trees(spark.getOrCreate(), Path(name, "tree"))


if __name__ == "__main__":
    main(sys.argv[1])
