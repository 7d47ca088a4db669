"""The networks of the three methods, their losses, and how each is trained and run."""
