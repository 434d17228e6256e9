"""Trying, on one bucket, what stitchfs assumes of the service. Only `stitchfs doctor --probe` imports this."""
