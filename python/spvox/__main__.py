"""`python -m spvox` is the command `spvox`."""

import sys

from spvox._cli.main import main

sys.exit(main())
