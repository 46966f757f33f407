"""From what a file says, and what the user adds, to a checked `Cube`."""
