from lightning_rationales.cli.main import main

raise SystemExit(main())
