"""The places that files come from and go to."""
