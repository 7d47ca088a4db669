"""From probabilities to answers and figures, in NumPy."""
