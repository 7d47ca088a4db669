"""The recipe, and creating, resuming and finishing a run."""
