from lit_loaders.cli.main import main

raise SystemExit(main())
