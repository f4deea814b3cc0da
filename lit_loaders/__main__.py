"""`python -m lit_loaders` is the `lit-loaders` command."""

from lit_loaders.cli.main import main

raise SystemExit(main())
