"""The Connectivity Regression workflow."""
