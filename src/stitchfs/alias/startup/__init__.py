"""`stitchfs run` puts this folder on PYTHONPATH, so any module added here could shadow a program's own."""
