"""Tasks, cancellation, forks, the memory budget, and the calls that differ between operating systems."""
