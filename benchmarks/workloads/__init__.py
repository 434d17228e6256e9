"""What the clients are asked to do, and how it is checked that they did."""
