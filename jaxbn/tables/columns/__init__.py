"""This package turns the cells of a table into the states of discrete variables."""
