"""The Jupyter server extension: REST, the IDE proxy and the relay."""
