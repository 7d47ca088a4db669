"""The checks that gpu_check.py runs. Each takes a device's name, and gives its figures or raises."""
