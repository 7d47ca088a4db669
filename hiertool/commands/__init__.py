"""A thin file for each command. Their functions are the Python API."""
