"""What RocksDB keeps: snapshots of the live state, ended jobs, histories, keyframes and use over time."""
