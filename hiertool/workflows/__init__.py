"""What each command does. Modules that hold a command import torch only once there is work for it."""
