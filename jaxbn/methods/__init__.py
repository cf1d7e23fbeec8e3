"""The methods of the two papers, the default model, posteriors, intervals, and the studies that compare them."""
