"""Pure functions that turn the state and its decisions into the views of `events.wire`."""
