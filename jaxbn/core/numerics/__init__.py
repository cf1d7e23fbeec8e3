"""This package holds safe arithmetic, samplers and chunking. It knows nothing of networks."""
