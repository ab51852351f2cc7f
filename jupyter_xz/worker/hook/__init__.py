"""The folder that the launcher puts first on `PYTHONPATH`, for its `sitecustomize`."""
