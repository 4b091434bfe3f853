"""The result schema, its storage and the output directory."""
