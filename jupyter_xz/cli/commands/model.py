"""`jupyter xz model`."""

from jupyter_xz.cli.file_assets import asset_group

command = asset_group("model", "Models and their versions.")
