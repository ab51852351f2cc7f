"""`jupyter xz code`."""

from jupyter_xz.cli.file_assets import asset_group

command = asset_group("code", "Code packages and their versions.")
