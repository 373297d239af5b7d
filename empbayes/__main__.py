"""`python -m empbayes` is the `empbayes` command."""

import sys

from empbayes.cli import main

sys.exit(main())
