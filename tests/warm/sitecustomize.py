"""Python imports this at every start, once conftest.py has put its folder on PYTHONPATH.

Every host starts warm, and so does a module that is run with `-X warm`.
"""

import sys

match sys.orig_argv[1:]:
    case ["-P", "-m", "peer.host" as module, *arguments] | ["-X", "warm", "-P", "-m", module, *arguments]:
        import warm_stand_in

        warm_stand_in.take_over(module, arguments)
