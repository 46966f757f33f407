"""One module for each format of cube, and one table of them."""
