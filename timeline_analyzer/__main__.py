"""`python -m timeline_analyzer` is `hvd-timeline`."""

import sys

from .commands.main import main

sys.exit(main())
