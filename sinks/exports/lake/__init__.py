"""Parquet files, on disk or in S3. Only this folder imports pyarrow, which is an extra."""

import os

# Arrow's own allocator keeps about 50 MB that a row group has freed. The choice is read when pyarrow is imported.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
