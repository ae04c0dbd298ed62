"""From a result to the tables, notes and pictures that people read. One module for each result."""
