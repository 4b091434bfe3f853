"""Discovery of scan files and their sidecars."""
