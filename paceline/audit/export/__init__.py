"""The history as tables, written as Parquet, CSV or JSON Lines."""
