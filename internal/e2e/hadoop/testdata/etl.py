"""Usage: etl.py EVENTS OUT. Writes the events as 100 files in 10 directories, and counts them there."""
import sys
import time

from pyspark.sql import SparkSession
from pyspark.sql.functions import spark_partition_id

events, out = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
table = spark.read.parquet(events).repartition(100).withColumn("day", spark_partition_id() % 10)
began = time.monotonic()
table.write.mode("overwrite").partitionBy("day").parquet(out)
seconds = time.monotonic() - began
print(spark.read.parquet(out).count(), seconds)
