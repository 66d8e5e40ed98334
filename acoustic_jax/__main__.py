import sys

from acoustic_jax.cli.main import main

sys.exit(main())
