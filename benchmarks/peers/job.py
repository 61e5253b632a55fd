"""The task of every peer: SCRIPT ORDERS PRODUCTS HISTORY ARRIVAL OUTPUT.

Apply Kiosko's rules, write each failing row to OUTPUT with its reasons, and print their count.
No peer has to detect the dialect, tell a duplicate from a key conflict, or assess each store.
If ORDERS is a directory, its files are taken in a loop, and none is compared with another.
"""

import sys
from datetime import datetime, timedelta
from pathlib import Path

ORDERS_PATH, PRODUCTS_PATH, HISTORY_PATH, _ARRIVAL, OUTPUT_PATH = sys.argv[1:]
OLDEST_FRESH = datetime.fromisoformat(_ARRIVAL) - timedelta(hours=24)
ORDER_FILES = sorted(Path(ORDERS_PATH).glob("*.csv")) or [Path(ORDERS_PATH)]
TOLERANCE = 0.5
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
