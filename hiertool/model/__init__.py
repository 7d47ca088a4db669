"""A network, its encoder and runtimes, and a finished run as one model."""
