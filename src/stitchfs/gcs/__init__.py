"""The only code that talks to Cloud Storage."""
