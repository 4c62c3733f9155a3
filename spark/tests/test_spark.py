"""Two executor processes against a server. `compat/run spark` starts that and runs these."""

import collections
import json
import os
import subprocess
import sys
import time

import pyspark
import pytest
import tabella_spark
from pyspark.sql import SparkSession
from pyspark.sql import functions as f

TABELLA = os.environ["TABELLA"]
SERVER = os.environ["TABELLA_SERVER"]
TEXTS = {f"{row:04}": f"word{row % 7} é\v{row % 3}" + " " * 1000 for row in range(4000)}


def tabella(*arguments, given=""):
    command = [TABELLA, *arguments]
    return subprocess.run(command, input=given, text=True, check=True, stdout=-1).stdout


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    os.environ.update(SPARK_HOME=os.path.dirname(pyspark.__file__), SPARK_SCALA_VERSION="2.13")
    os.environ["SPARK_WORKER_DIR"] = str(tmp_path_factory.mktemp("workers"))
    builder = SparkSession.builder.master("local-cluster[2,1,1024]")
    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "2"}
    session = builder.config(map=settings).getOrCreate()
    tabella_spark.register(session)
    tabella("import", "texts", "-", given="k,v\n" + "".join(f"{k},{v}\n" for k, v in TEXTS.items()))
    for _ in range(300):
        if len(tabella("splits", "texts").splitlines()) > 2:
            break
        time.sleep(0.1)
    yield session
    session.stop()


@pytest.fixture
def flaky(tmp_path):
    """A program that fails the first task to read and the first to write, after it has run."""
    script = tmp_path / "tabella"
    script.write_text(
        f'#!/bin/sh\n"{TABELLA}" "$@" || exit\n'
        f'case "$*" in scan*|import*|*step=map*) ! mkdir "{tmp_path}/failed-$1";; esac\n'
    )
    script.chmod(0o755)
    yield str(script)
    assert list(tmp_path.glob("failed-*"))


def test_a_key_range_reads_only_its_splits(spark):
    cells = spark.read.format("tabella").options(server=SERVER, program=TABELLA).load("texts")
    assert cells.rdd.getNumPartitions() > 2
    some = cells.where((f.col("key") > f.lit(b"0001")) & (f.col("key") <= f.lit(b"0003")))
    assert some.rdd.getNumPartitions() == 1
    assert [bytes(row.key) for row in some.collect()] == [b"0002", b"0003"]


def test_word_count_is_right_though_tasks_fail(spark, flaky):
    tabella_spark.word_count(spark, "texts", "counts", server=SERVER, program=flaky)
    rows = map(json.loads, tabella("scan", "counts", "--format=jsonl").splitlines())
    expected = collections.Counter(word for text in TEXTS.values() for word in text.split())
    found = {row["key"]: [int(cell["value"]) for cell in row["cells"]] for row in rows}
    assert found == {word: [count] for word, count in expected.items()}


def test_tree_height_is_right_though_a_task_fails(spark, flaky):
    tree = tabella("tree", "generate", "--nodes=300000", "--seed=1")
    tabella("tree", "load", "tree", "-", "--m=1000", "--binary", given=tree)
    depth = height = 0
    for word in tree.split():
        depth += -1 if word == "-1" else 1
        height = max(height, depth)
    options = {"server": SERVER, "program": flaky}
    assert tabella_spark.reduce_tree(spark, "tree", "height", **options) == height
    assert tabella_spark.reduce_tree(spark, "tree", "count", "7", **options) == tree.split().count(
        "7"
    )
