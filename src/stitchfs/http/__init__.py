"""The HTTP engine. It knows nothing of Cloud Storage."""
