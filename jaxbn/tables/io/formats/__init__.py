"""This package has one module for each kind of network file.

Each offers the same four names:

- `parse(text)` returns the network that a file describes.
- `render(network)` returns the text of a file.
- `COMMENT` is the template of a comment in that format.
- `PLAIN` holds two patterns, for the variable names and the state names that other programs can read in that format.
"""
