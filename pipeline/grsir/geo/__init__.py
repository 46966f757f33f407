"""From maps to mosaics and region statistics."""
