"""This package reads and writes tables and networks, with one module for each file format."""
