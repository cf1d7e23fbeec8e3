"""The command line. Nothing here imports JAX until a command runs."""
