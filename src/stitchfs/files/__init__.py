"""The file classes, on `io`'s bases."""
