"""Region time series from normalised 4-D images."""
