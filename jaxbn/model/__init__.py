"""Graphs, the flat layout of their tables, networks and encoding."""
