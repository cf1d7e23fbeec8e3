"""This package holds graphs, networks, the flat layout of their tables, and the encoding of data as integers."""
