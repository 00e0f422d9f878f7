"""The projections as RocksDB keeps them."""
