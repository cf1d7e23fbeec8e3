"""From the cells of a table to the states of discrete variables."""
