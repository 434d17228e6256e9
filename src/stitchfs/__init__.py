"""A Google Cloud Storage filesystem for fsspec."""
