"""The command line.

JAX, pandas and the modules that use them are imported inside functions, so that `--help` stays quick.
"""
