"""Networks and the exact computations on them: arithmetic, the model, inference and learning."""
