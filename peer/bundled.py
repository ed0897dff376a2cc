"""The host's name in the Compose and Slurm files of format 1, which users have stored."""

import runpy

runpy.run_module("peer.host.bundled", run_name="__main__")
