import sys

from edgebake.cli.main import main

sys.exit(main())
