"""The cache of objects' bytes. `blocks` decides what to fetch; the other modules keep `cache_dir`, and all block."""
