"""Tables, written as Parquet, CSV or JSON Lines."""

from paceline.audit.export.table import FORMATS, Column, Row, TableWriter, open_table

__all__ = ["FORMATS", "Column", "Row", "TableWriter", "open_table"]
