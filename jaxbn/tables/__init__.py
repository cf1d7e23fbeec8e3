"""From files and frames to the states of discrete variables."""
