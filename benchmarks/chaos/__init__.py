"""Real faults in a real cell on three brokers, and checks of what came of them."""
