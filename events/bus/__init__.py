"""The log that every role talks through: one protocol (`base`), on RocksDB (`embedded`) or on Kafka (`kafka`)."""
