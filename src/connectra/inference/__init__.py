"""Sign-flip tests, their statistics and confidence intervals."""
