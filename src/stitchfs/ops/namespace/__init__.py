"""Names: listing, matching, directories and deletion."""
