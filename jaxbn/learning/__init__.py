"""From a table to counts, estimates, bins and graphs."""
