"""Reading and writing bytes: windows of stored values, and outputs that appear whole."""
