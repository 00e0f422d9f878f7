"""Events to and from Avro."""
