"""What `lrkit compare` works out: a summary of each run, their order, and the peak to use."""
