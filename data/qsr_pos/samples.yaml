# The sample files, all synthetic, and when each is taken to have arrived. The first opens by default.
clean_2026-08-10.csv: 2026-08-11 06:00
bad_dates_2026-08-11.csv: 2026-08-12 06:00
duplicated_batch_2026-08-12.csv: 2026-08-13 06:00
extra_column_2026-08-13.csv: 2026-08-14 06:00
tacotrail_2026-08-14.csv: 2026-08-15 06:00
