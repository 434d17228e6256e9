"""Whole operations, made of the service's calls: download, upload, append, list, copy, delete."""
