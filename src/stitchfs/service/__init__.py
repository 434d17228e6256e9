"""Only a name that stored pickles hold."""
