"""Parquet files, on disk or in S3. Only this folder imports pyarrow, which is an extra."""
