"""What carries commands out in the world."""
