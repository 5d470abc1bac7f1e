import sys

from cytoscale.cli import main

sys.exit(main())
