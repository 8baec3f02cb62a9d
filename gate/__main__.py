"""`python -m gate`, the same as `loop-gate`."""

from gate.cli import main

raise SystemExit(main())
