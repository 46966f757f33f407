"""What lies between a surface and its recorded spectrum: background, atmosphere and instrument."""
