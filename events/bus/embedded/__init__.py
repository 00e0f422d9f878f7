"""The bus of a single process, on RocksDB."""
