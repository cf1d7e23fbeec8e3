"""Safe arithmetic, samplers and chunking. Knows nothing of networks."""
