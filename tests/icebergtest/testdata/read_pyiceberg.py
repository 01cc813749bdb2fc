"""Prints a line of JSON for each row of some tables: read_pyiceberg.py PROPERTIES TABLE[:FILTER]..."""
import base64
import datetime
import json
import sys

from pyiceberg.catalog.rest import RestCatalog


def text(value):
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return str(value)


catalog = RestCatalog("tests", **json.loads(sys.argv[1]))
for asked in sys.argv[2:]:
    name, _, condition = asked.partition(":")
    for row in catalog.load_table(name).scan(row_filter=condition or "true").to_arrow().to_pylist():
        print(json.dumps({"table": asked, "row": row}, default=text))
