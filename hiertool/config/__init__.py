"""What a user can set: options, config files and schedules."""
