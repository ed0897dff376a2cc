"""Python imports this at every start, once conftest.py has put its folder on PYTHONPATH."""

import sys

if sys.orig_argv[1:4] == ["-P", "-m", "peer.host"]:
    import host_stand_in

    host_stand_in.take_over(sys.orig_argv[4:])
