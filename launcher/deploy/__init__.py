"""Files that run one network in containers, under Slurm or on plain hosts."""
