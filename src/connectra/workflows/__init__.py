"""The analyses, each written as the steps of a methods section."""
