"""Graph measures of thresholded connectomes."""
