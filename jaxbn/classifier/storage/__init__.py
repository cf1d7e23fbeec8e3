"""Saving and loading model files."""
