"""Tables of spectra and look-up tables, in text, array files and memory."""
