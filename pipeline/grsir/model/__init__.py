"""The trained model: it inverts blocks of spectra with NumPy alone."""
