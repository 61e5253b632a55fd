"""SCRIPT DAY: profiles the file in minimal mode, renders no report, and prints the row count."""

import sys

import pandas as pd
from data_profiling import ProfileReport

profile = ProfileReport(pd.read_csv(sys.argv[1]), minimal=True, progress_bar=False)
print(profile.get_description().table["n"])
