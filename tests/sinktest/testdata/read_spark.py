"""Prints the changes in each folder as Spark reads them by default: a JSON list of rows, with values as text."""
import glob
import json
import sys

from pyspark.sql import SparkSession, functions

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1").getOrCreate()
for folder in sys.argv[1:]:
    reader = spark.read
    if glob.glob(folder + "/*HIVE*"):
        # The advice of docs/s3.md for a folder with older files.
        reader = reader.schema(spark.read.parquet(glob.glob(folder + "/cdc_date=1970-01-01/*.parquet")[0]).schema)
    frame = reader.parquet(folder)
    # A filter makes Spark skip pages by their bounds, which are cut short for a long value.
    first = frame.select([name for name, kind in frame.dtypes if kind == "string"]).first()
    for name, kind in frame.dtypes:
        if kind == "string" and first[name] and len(first[name]) > 256:
            assert frame.where(frame[name] == first[name]).count() == 1, name
    texts = [(functions.hex(name) if kind == "binary" else frame[name].cast("string")).alias(name) for name, kind in frame.dtypes]
    print(json.dumps([row.asDict() for row in frame.select(texts).orderBy("_position").collect()]))
