"""Users' tables: the one reader of CSV, TSV, xlsx and Parquet, and the one writer of CSV."""

from .cells import Cell, Grid, read_cells
from .numbers import Numbers, read_numbers
from .table import Table, plain_name, read_table
from .writing import csv_text, latex_text, readable, write_atomically, write_csv

__all__ = [
    "Cell",
    "Grid",
    "Numbers",
    "Table",
    "csv_text",
    "latex_text",
    "plain_name",
    "read_cells",
    "read_numbers",
    "read_table",
    "readable",
    "write_atomically",
    "write_csv",
]
