"""Users' tables: the one reader of CSV, TSV, xlsx and Parquet, and the one writer of CSV."""

from .cells import Cell, Grid, read_cells
from .numbers import Numbers, read_numbers
from .table import Table, TableSource, plain_name, read_table
from .writing import csv_text, latex_text, readable, records, write_atomically, write_csv

__all__ = [
    "Cell",
    "Grid",
    "Numbers",
    "Table",
    "TableSource",
    "csv_text",
    "latex_text",
    "plain_name",
    "read_cells",
    "read_numbers",
    "read_table",
    "readable",
    "records",
    "write_atomically",
    "write_csv",
]
