"""Writes a fitted model as one SQL statement, which scores a table without Python."""
