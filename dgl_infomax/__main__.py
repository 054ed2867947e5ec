from dgl_infomax.cli.main import main

raise SystemExit(main())
