"""Studies that answer questions before and after collecting data: how many rows, and how good an interval."""
