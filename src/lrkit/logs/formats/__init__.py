"""The file formats of logs. Each turns a file into named columns, and gives none of them a role.

To add one, write a file that defines a `Format`, and list it here.
"""

from lrkit.logs.formats import console, events, json_documents, json_lines, mlflow, pattern, tables

# A file is offered to the formats that recognise it, in this order, until one finds rates in it.
FORMATS = (
    pattern.PATTERN,
    events.EVENTS,
    mlflow.METRIC_FILE,
    json_documents.TRAINER_STATE,
    json_lines.JSON_LINES,
    json_documents.JSON,
    tables.CSV,
    tables.TSV,
    tables.ALIGNED,
    console.CONSOLE,
)
