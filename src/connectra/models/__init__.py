"""The models that `classify` and `decode` evaluate. Each module lists its `MODELS`."""
