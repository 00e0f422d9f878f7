"""The Avro schemas: the wire contract, with every released version kept."""
