"""Training and running modules fast, on any device and in any number of processes. It knows no method and no tree."""
