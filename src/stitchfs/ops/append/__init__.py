"""Appending: one queue for each object, and one commit loop that empties it. Both run on the background thread."""
