"""From sources and a destination to a stream of steps."""
