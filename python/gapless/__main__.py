import sys

from gapless._cli.main import main

sys.exit(main())
