"""`python -m ti_flows` is `ti-flows`."""

import sys

from ti_flows.cli import main

if __name__ == "__main__":
    sys.exit(main())
