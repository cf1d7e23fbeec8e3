"""Questions to ask before and after collecting data."""
