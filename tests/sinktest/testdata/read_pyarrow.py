"""Prints the changes in each folder as pyarrow reads them by default: a JSON list of rows, with values as text."""
import json
import sys

import pyarrow.dataset
import pyarrow.parquet

for folder in sys.argv[1:]:
    table = pyarrow.parquet.read_table(folder)
    # Converting to pandas does this, which fails on the NULL partition of older files.
    if "__HIVE_DEFAULT_PARTITION__" not in str(pyarrow.dataset.dataset(folder).files):
        table.unify_dictionaries()
    rows = sorted(table.to_pylist(), key=lambda row: row["_position"])
    print(json.dumps([{name: None if value is None else str(value) for name, value in row.items()} for row in rows]))
