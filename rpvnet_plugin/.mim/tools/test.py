"""What `mim test rpvnet_plugin` runs: `rpvnet test`."""

import sys

from rpvnet_plugin.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "test")
    main()
