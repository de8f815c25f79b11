"""What makes each of wheelfarm's processes start and end sooner."""

import atexit
import gc

# Python's default is 700, or 2000 from 3.13 on.
_NEW_OBJECTS_PER_COLLECTION = 20_000


def collect_garbage_less_often() -> None:
    """Call it before the large imports.

    They make some hundred thousand objects that live until the end. Python would search these for
    garbage again and again, and once more as it exits, which is a quarter of a short command's time.
    """
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
