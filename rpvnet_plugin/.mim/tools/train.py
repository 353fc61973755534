"""What `mim train rpvnet_plugin` runs: `rpvnet train`."""

import sys

from rpvnet_plugin.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
