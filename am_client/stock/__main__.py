"""What an NM runs for a submitted job. The job's first task waits for these imports."""

import gc
import sys

if __name__ == "__main__":
    gc.disable()  # Imports make many objects and no garbage.
    from am_client.stock.managed import main

    gc.freeze()
    gc.enable()
    sys.exit(main())
