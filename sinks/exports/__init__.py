"""Exports: readers of the log topic that write final logs to a topic or to Parquet files."""
