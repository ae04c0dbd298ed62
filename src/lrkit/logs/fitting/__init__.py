"""What it means for a curve to fit a log, and how the likeliest of several curves is chosen."""
