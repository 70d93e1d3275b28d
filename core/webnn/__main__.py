import sys

from webnn._cli import main

sys.exit(main())
