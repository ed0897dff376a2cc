"""The name by which the Compose and Slurm files of format 1 call `peer.host`."""

from peer.host.__main__ import main

main()
