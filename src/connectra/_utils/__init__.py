"""Parallel execution, checkpoints, random streams, memory checks and terminal output."""
